"""The memory bandwidth and the FLOP rates in one of ByteMLPerf's vendor sheets."""

import re
from pathlib import Path
from typing import Any

from ...errors import blaming
from ...units import MIB, parse_bandwidth, parse_factor
from ..dtypes import respelt
from .reading import read_json

_PLACE = ("内存参数", "内存", "内存带宽(GB/s)")
_COMPUTE = "算力参数"
_UNITS = ("向量参数", "张量参数")  # vector and tensor units
_RATE = re.compile(r"\s*([a-z]+\d+)\w*算力\(t(fl)?ops\)\s*", re.IGNORECASE)


def read_peak_gbps(path: Path) -> float:
    value = _at(read_json(path, max_bytes=MIB), *_PLACE)
    with blaming(f"{path}: at {' > '.join(_PLACE)}"):
        return parse_bandwidth(value)


def read_peak_tflops(path: Path) -> dict[str, float]:
    """By dtype, of whichever unit is faster."""
    sheet = read_json(path, max_bytes=MIB)
    rates = dict[str, float]()
    for unit in _UNITS:
        fields = _at(sheet, _COMPUTE, unit)
        for key in fields if isinstance(fields, dict) else ():
            found = _RATE.fullmatch(key)
            value = _at(fields, key) if found else None
            if found and value is not None:
                with blaming(f"{path}: at {_COMPUTE} > {unit} > {key}"):
                    dtype = respelt(found[1]).replace("fp8", "float8")
                    rates[dtype] = max(rates.get(dtype, 0), parse_factor(value))
    return rates


def _at(value: Any, *keys: str) -> Any:
    for key in keys:
        fields = value.items() if isinstance(value, dict) else ()
        wanted = key.strip().lower()
        value = next((item for name, item in fields if name.strip().lower() == wanted), None)
    return value[0] if isinstance(value, list) and len(value) == 1 else value
