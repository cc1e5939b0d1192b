"""What a device really reaches: bandwidth as STREAM measures it, and FLOPs in a product."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from ..calls.global_state import tf32_allowed
from ..compat.torch_internals import int_mm, scaled_mm
from ..devices.context import on_host
from ..devices.protocol import Device
from ..devices.published import published_peak
from ..records.peaks import PeakBandwidth, PeakRate
from ..units import GIB, MIB, significant
from .arena import Arena

_REPEATS = 4  # two on each core
SIDES = (192, 384, 512, 768, 1024, 2048, 4096, 8192, 16384)
_SECONDS_A_SIZE = 0.015  # enough to rank the sizes
_SECONDS_FOR_THE_BEST = 0.1  # outlasts most disturbances
_MOST_PRODUCTS = 40  # more of a small size add nothing
_LONGEST_PRODUCT = 0.01  # a larger one is no more efficient, and is interrupted more often


def memory_peak(device: Device) -> PeakBandwidth:
    """The best of read, copy and triad, over several times the cache."""
    least = 192 * MIB if device.device.type == "cpu" else 4 * GIB
    size = min(max(8 * device.cache_bytes, least), device.memory.free() // 4)
    # It lies in the same kind of pages as a rotation's copies, and splits in halves and thirds.
    like = torch.empty(size // (6 * 4096) * (6 * 4096), dtype=torch.uint8, device=device.device)
    if like.is_cpu:
        [[like]] = Arena([like], 1).rooms
    data = like.view(torch.float32).fill_(1)
    (left, right) = data.chunk(2)
    (a, b, c) = data.chunk(3)
    copy = partial(right.copy_, left)
    triad = partial(torch.add, a, b, alpha=3, out=c)
    limit = _best(device, {"read": data.sum, "copy": copy, "triad": triad}, data.nbytes)
    published = published_peak(device.name)
    if published:
        return PeakBandwidth(limit.gbps, f"{limit.source}; {published[0]:g} GB/s on paper")
    return limit


def host_link_peak(device: Device) -> PeakBandwidth:
    """The better direction of a large copy between pinned host memory and the device."""
    size = min(max(4 * device.cache_bytes, 128 * MIB), device.memory.free() // 8)
    near, far = (torch.ones(size // 4, dtype=torch.float32, device=device.device) for _ in range(2))
    far = on_host(far, device.device)
    up, down = (partial(a.copy_, b, non_blocking=True) for a, b in ((near, far), (far, near)))
    return _best(device, {"host to device": up, "device to host": down}, near.nbytes)


def compute_limit(device: Device, dtype: str) -> PeakRate | None:
    """The best product of two square matrices. None if the device has none in this dtype."""
    rates: dict[int, float] = {}
    with tf32_allowed(dtype == "tfloat32"), torch.autocast(device.device.type, enabled=False):
        for side in SIDES:
            if 64 * side**2 > device.memory.free():
                break
            try:
                rates[side] = _best_rate(device, dtype, side, _SECONDS_A_SIZE)
            except (RuntimeError, TypeError, AttributeError):
                break
            if 0 < rates[side] * _LONGEST_PRODUCT < 2 * side**3:
                break
        # The machine may have been slow for a moment, so the leading sizes get a longer look.
        leading = sorted(rates, key=rates.__getitem__)[-2:]
        again = [_best_rate(device, dtype, side, _SECONDS_FOR_THE_BEST) for side in leading]
    best = max([0.0, *rates.values(), *again])
    return PeakRate(significant(best / 1e12, 4), dtype, "measured") if best else None


def _best_rate(device: Device, dtype: str, side: int, seconds: float) -> float:
    timer = device.queue_timer() or device
    products = _products(device, dtype, side)
    times = [math.inf]
    deadline = device.now() + seconds
    while len(times) <= 4 or (device.now() < deadline and len(times) < _MOST_PRODUCTS):
        device.relocate(len(times) // 2)
        times.append(timer.time(products[len(times) % len(products)]) or math.inf)
    return 2 * side**3 / min(times)


def _products(device: Device, dtype: str, side: int) -> list[Callable[[], object]]:
    """Of zeros, on which a GPU draws the least power and so keeps its highest clock."""
    kind = getattr(torch, dtype.replace("tfloat", "float"))
    a, b, out = torch.zeros(3, side, side, dtype=kind, device=device.device).unbind()
    if dtype.startswith("float8"):
        scale = torch.ones((), dtype=torch.float32, device=device.device)
        return [partial(scaled_mm, a, b.T, scale, scale, out_dtype=torch.bfloat16)]
    multiply: Any = int_mm if dtype == "int8" else partial(torch.mm, out=out)
    return [partial(multiply, a, b), partial(multiply, a, b.T)]


def _best(device: Device, kernels: Mapping[str, Callable[[], object]], size: int) -> PeakBandwidth:
    timer = device.queue_timer() or device
    times = []
    for step in range(_REPEATS):
        device.relocate(step)
        times += [(timer.time(kernel) or math.inf, name) for name, kernel in kernels.items()]
    seconds, name = min(times)
    return PeakBandwidth(significant(size / seconds / 1e9, 4), f"measured ({name})")
