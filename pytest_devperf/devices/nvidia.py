"""What torch doesn't expose about NVIDIA devices, from the driver's own library and NVML."""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Callable

import torch

from ..compat.torch_internals import throttle_reasons

# CUdevice_attribute, from cuda.h
MAX_THREADS = 1
MAX_GRID_SIZE = (5, 6, 7)
SHARED_MEMORY = 8  # threads and memory are per block
_CLOCK_KILOHERTZ = 13
_MANAGED_MEMORY = 83
_COMPUTE_MODE = 20
_EXCLUSIVE_PROCESS = 3
_ATTACH_GLOBAL = 1
_THROTTLED_BELOW = 0.75  # of the default clock, as in nvbench
# NVML's reasons for a low clock, other than idling or a clock that the user has locked.
_POWER_OR_HEAT = 0x4 | 0x8 | 0x20 | 0x40 | 0x80


def makes(device: torch.device) -> bool:
    """ROCm's devices are called `cuda` too."""
    return device.type == "cuda" and torch.version.hip is None


@functools.cache
def _driver() -> ctypes.CDLL | None:
    with contextlib.suppress(OSError):
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
        return None if driver.cuInit(0) else driver
    return None


def attribute(index: int, which: int) -> int | None:
    driver = _driver()
    device = ctypes.c_int()
    value = ctypes.c_int()
    if not driver or driver.cuDeviceGet(ctypes.byref(device), index):
        return None
    return None if driver.cuDeviceGetAttribute(ctypes.byref(value), which, device) else value.value


def is_exclusive(index: int) -> bool:
    return attribute(index, _COMPUTE_MODE) == _EXCLUSIVE_PROCESS


def driver_version() -> str | None:
    """The newest CUDA that the driver supports."""
    driver = _driver()
    version = ctypes.c_int()
    if not driver or driver.cuDriverGetVersion(ctypes.byref(version)):
        return None
    return f"{version.value // 1000}.{version.value % 1000 // 10}"


def throttle_check(index: int) -> Callable[[], bool] | None:
    """A function that tells whether the clock is down just now. None without NVML."""
    try:
        torch.cuda.clock_rate(index)
        throttle_reasons(index)
    except Exception:  # nvidia-ml-py is missing, or NVML refuses in one of its own ways
        return None
    kilohertz = attribute(index, _CLOCK_KILOHERTZ)
    if not kilohertz:
        return None

    def is_throttled() -> bool:
        is_low = torch.cuda.clock_rate(index) * 1e3 < _THROTTLED_BELOW * kilohertz
        return is_low and bool(throttle_reasons(index) & _POWER_OR_HEAT)

    return is_throttled


class _Managed:
    """Unified memory that torch can wrap in a tensor. It is freed with that tensor."""

    def __init__(self, driver: ctypes.CDLL, size: int) -> None:
        self._driver = driver
        self._address = ctypes.c_uint64()
        address = ctypes.byref(self._address)
        if driver.cuMemAllocManaged(address, ctypes.c_size_t(size), _ATTACH_GLOBAL):
            raise torch.OutOfMemoryError(f"out of memory: {size} bytes of unified memory")
        layout = {"shape": (size,), "typestr": "|u1", "version": 2}
        self.__cuda_array_interface__ = layout | {"data": (self._address.value, False)}

    def __del__(self) -> None:
        self._driver.cuMemFree_v2(self._address)


def unified_bytes(device: torch.device, size: int) -> torch.Tensor | None:
    driver = _driver()
    if not driver or not attribute(device.index, _MANAGED_MEMORY):
        return None
    torch.cuda.synchronize(device)  # makes torch's context the current one
    return torch.as_tensor(_Managed(driver, size), device=device)
