"""The memory bandwidth in one of ByteMLPerf's vendor sheets."""

from pathlib import Path

from ..errors import blaming
from ..units import MIB, parse_bandwidth
from .reading import read_json

_PLACE = ("内存参数", "内存", "内存带宽(GB/s)")


def read_peak_gbps(path: Path) -> float:
    value = read_json(path, max_bytes=MIB)
    for key in _PLACE:
        fields = value.items() if isinstance(value, dict) else ()
        value = next((item for name, item in fields if name.strip().lower() == key.lower()), None)
    if isinstance(value, list) and len(value) == 1:
        [value] = value
    with blaming(f"{path}: at {' > '.join(_PLACE)}"):
        return parse_bandwidth(value)
