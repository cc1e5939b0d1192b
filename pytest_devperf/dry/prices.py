"""What the counts cost. The prices are round and fixed: a cost is for comparing, not predicting."""

from typing import NamedTuple

from ..records.targets import Target

_LINK_GBPS = 25  # between the host and a device: PCIe 4.0, with 16 lanes


class Prices(NamedTuple):
    """Each is in microseconds."""

    operator: float
    view: float
    python_call: float
    byte: float
    comparison: float
    sync: float
    collective: float
    flop: float  # in float32, and in any dtype that `flop_in` lacks
    flop_in: dict[str, float]
    copied_byte: float = 1e-3 / _LINK_GBPS


# One core, at 10 GB/s and 50 GFLOP/s.
CPU = Prices(2, 1, 0.2, 1e-4, 5e-3, 0, 100, 2e-5, {"float64": 4e-5})
# For a timed run on any accelerator: 1 TB/s, 20 TFLOP/s, and 200 TFLOP/s in narrow dtypes.
_NARROW = "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "int8"
ACCELERATOR = Prices(
    5, 1, 0.2, 1e-6, 1e-5, 20, 20, 5e-8, {"float64": 1e-7} | dict.fromkeys(_NARROW, 5e-9)
)


def prices_of(target: Target) -> Prices:
    rates = {dtype: 1e-6 / tflops for dtype, tflops in target.tflops.items()}
    return ACCELERATOR._replace(
        byte=1e-3 / target.bandwidth_gbps, flop=rates["float32"], flop_in=rates
    )
