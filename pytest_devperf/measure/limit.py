"""The bandwidth that a device really reaches, as STREAM measures it."""

import math
from collections.abc import Callable, Mapping
from functools import partial

import torch

from ..devices.protocol import Device
from ..devices.published import published_peak
from ..ops.draw import Draw
from ..records.measurement import PeakBandwidth
from ..units import GIB, MIB, significant

_REPEATS = 6


def memory_limit(device: Device) -> PeakBandwidth:
    """The best of read, copy and triad, over several times the cache."""
    least = 192 * MIB if device.device.type == "cpu" else 4 * GIB
    size = min(max(8 * device.cache_bytes, least), device.free_memory() // 4)
    data = torch.ones(size // 4 // 6144 * 6144, dtype=torch.float32, device=device.device)
    (left, right), (a, b, c) = data.chunk(2), data.chunk(3)
    copy, triad = partial(right.copy_, left), partial(torch.add, a, b, alpha=3, out=c)
    limit = _best(device, {"read": data.sum, "copy": copy, "triad": triad}, data.nbytes)
    if published := published_peak(device.name):
        return PeakBandwidth(limit.gbps, f"{limit.source}; {published[0]:g} GB/s on paper")
    return limit


def host_link_limit(device: Device) -> PeakBandwidth:
    """The better direction of a large copy between pinned host memory and the device."""
    size = min(max(4 * device.cache_bytes, 128 * MIB), device.free_memory() // 8)
    near, far = (torch.ones(size // 4, dtype=torch.float32, device=device.device) for _ in range(2))
    far = Draw("float32", device.device).on_host(far)
    up, down = (partial(a.copy_, b, non_blocking=True) for a, b in ((near, far), (far, near)))
    return _best(device, {"host to device": up, "device to host": down}, near.nbytes)


def _best(device: Device, kernels: Mapping[str, Callable[[], object]], size: int) -> PeakBandwidth:
    timer, times = device.queue_timer() or device, []
    for step in range(_REPEATS):
        device.relocate(step)
        times += [(timer.time(kernel) or math.inf, name) for name, kernel in kernels.items()]
    seconds, name = min(times)
    return PeakBandwidth(significant(size / seconds / 1e9, 4), f"measured ({name})")
