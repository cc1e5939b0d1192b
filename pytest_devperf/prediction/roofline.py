"""What the models of all kernels share."""

import math
from typing import NamedTuple

from .constants import Model

_SHARPNESS = 3  # of the roofline's corner: moving and computing overlap, but not wholly


class KernelTime(NamedTuple):
    us: float
    bound: str  # "memory" or "compute"
    cliff: str = ""  # why it is slower than its counts suggest, if it is

    @staticmethod
    def of(fixed: float, memory: float, compute: float, cliff: str = "") -> "KernelTime":
        both = (memory**_SHARPNESS + compute**_SHARPNESS) ** (1 / _SHARPNESS)
        return KernelTime(fixed + both, "compute" if compute > memory else "memory", cliff)


def product_rate(dtype: str, model: Model) -> float:
    """The FLOPs that cuBLAS does in a microsecond, for a very large product."""
    peak = model.flops_per_us(dtype)
    if dtype in ("float32", "float64") or dtype not in model.target.tflops:
        return peak * model.constants.product_float32
    if dtype.startswith(("int8", "float8", "float4")):
        return peak * model.constants.product_byte
    return peak * model.constants.product_half


def tile_efficiency(height: int, width: int, model: Model) -> float:
    """A smaller tile loads more for each FLOP. It is 1 for the largest."""

    def cost(height: int, width: int) -> float:
        return 1 + model.constants.small_tile * (1 / height + 1 / width)

    return min(cost(256, 128) / cost(height, width), 1)


def filled_share(blocks: int, model: Model) -> float:
    """How much of the GPU is busy on average, while so many blocks run in waves."""
    waves = max(blocks, 1) / model.target.multiprocessors
    if waves <= 1:
        return waves
    return waves / (waves + model.constants.last_wave * (math.ceil(waves) - waves))
