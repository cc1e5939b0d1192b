"""What the counts cost. The prices are round and fixed: a cost is for comparing, not predicting."""

from typing import NamedTuple

from ..records.targets import Target
from ..records.trace import Copy, Launch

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

    def of_launch(self, launch: Launch) -> dict[str, float]:
        """By the name of each count. What runs on a GPU's host has the CPU's prices."""
        prices = CPU if launch.is_on_host else self
        copied = launch.link_bytes if isinstance(launch, Copy) else 0
        per_flop = prices.flop_in.get(launch.dtype, prices.flop)
        return {
            "operators": prices.view if launch.is_replayed else prices.operator,
            "bytes": launch.bytes * prices.byte + copied * prices.copied_byte,
            "flops": (launch.flops - launch.skipped_flops) * per_flop,
            "comparisons": launch.comparisons * prices.comparison,
        }


# One core, at 10 GB/s and 50 GFLOP/s.
CPU = Prices(2, 1, 0.2, 1e-4, 5e-3, 0, 100, 2e-5, {"float64": 4e-5})
# For a timed run on any accelerator: 1 TB/s, 20 TFLOP/s, and 200 TFLOP/s in narrow dtypes.
_NARROW = "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "int8"
ACCELERATOR = Prices(
    5, 1, 0.2, 1e-6, 1e-5, 20, 20, 5e-8, {"float64": 1e-7} | dict.fromkeys(_NARROW, 5e-9)
)


def prices_of(target: Target | None, device_type: str) -> Prices:
    if target is None:
        return CPU if device_type == "cpu" else ACCELERATOR
    rates = {dtype: 1e-6 / tflops for dtype, tflops in target.tflops.items()}
    return ACCELERATOR._replace(
        byte=1e-3 / target.bandwidth_gbps, flop=rates["float32"], flop_in=rates
    )
