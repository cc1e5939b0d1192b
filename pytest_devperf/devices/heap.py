"""Keeping the C allocator's history out of the timings.

An operator that allocates its output is up to ten times slower when it gets fresh pages than when
it reuses old ones. Which it gets depends on what the process did before, so we fix that.
"""

import contextlib
import ctypes
import functools
import gc
import mmap
import os
import platform
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import torch

from ..units import KIB, MIB

ALWAYS_MAPPED = 32 * MIB  # the highest that glibc's threshold for mapping a block afresh goes
_M_TRIM_THRESHOLD = -1  # from malloc.h
_M_MMAP_THRESHOLD = -3  # from malloc.h
_KEPT_FOR_NEXT_CASE = 256 * MIB  # a few times a rotation's results
_GROWTH_BEFORE_TRIMMING = 384 * MIB  # more than that, so that trimming is rare
_changed: set[ctypes.CDLL] = set()  # holds the library while its settings are ours
_trimmed_pages = 0  # resident just after the last trim


@functools.cache
def _glibc() -> ctypes.CDLL | None:
    if platform.libc_ver()[0] != "glibc":
        return None
    libc = ctypes.CDLL(None)
    libc.malloc.argtypes = [ctypes.c_size_t]
    libc.malloc.restype = ctypes.c_void_p
    libc.sbrk.argtypes = [ctypes.c_ssize_t]
    libc.sbrk.restype = ctypes.c_void_p
    libc.malloc_trim.argtypes = [ctypes.c_size_t]
    libc.free.argtypes = [ctypes.c_void_p]
    return libc


def settle() -> None:
    """From now on, blocks under 32 MiB are reused, and one case's pages serve the next.

    That saves page faults. It also keeps the same physical pages, whose placement can change the
    read rate by a fifth.
    """
    libc = _glibc()
    if libc:
        libc.mallopt(_M_MMAP_THRESHOLD, ALWAYS_MAPPED)
        libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_FOR_NEXT_CASE)
        _trim_if_grown(libc)
        _changed.add(libc)


def restore() -> None:
    """Undo `settle`, as far as glibc allows: it can't go back to adjusting its own thresholds.

    They get the environment's values, or else the highest that the adjusting would reach.
    """
    while _changed:
        libc = _changed.pop()
        libc.mallopt(_M_MMAP_THRESHOLD, _configured("mmap_threshold", ALWAYS_MAPPED))
        libc.mallopt(_M_TRIM_THRESHOLD, _configured("trim_threshold", 2 * ALWAYS_MAPPED))
        libc.malloc_trim(0)


def _configured(name: str, default: int) -> int:
    legacy = os.environ.get(f"MALLOC_{name.upper()}_", "")
    settings = f"{os.environ.get('GLIBC_TUNABLES', '')}:glibc.malloc.{name}={legacy}"
    found = re.search(rf"glibc\.malloc\.{name}=(0x[\da-fA-F]+|[1-9]\d*|0)", settings)
    return min(int(found[1], 0), 2**31 - 1) if found else default


@contextlib.contextmanager
def large_blocks_fresh() -> Iterator[None]:
    """Give large blocks fresh pages, by occupying the free parts of the heap that fit them."""
    libc = _glibc()
    if not libc:
        yield
        return
    top = libc.sbrk(0)
    plugs = []
    try:
        while plug := libc.malloc(ALWAYS_MAPPED):
            if not top - 64 * 1024 * MIB < plug < top:
                libc.free(plug)
                break
            plugs.append(plug)
        yield
    finally:
        for plug in plugs:
            libc.free(plug)


def _trim_if_grown(libc: ctypes.CDLL) -> None:
    """Return free parts of the heap to the system, but rarely, since that is slow."""
    global _trimmed_pages
    if (resident_pages() - _trimmed_pages) * mmap.PAGESIZE > _GROWTH_BEFORE_TRIMMING:
        libc.malloc_trim(0)
        _trimmed_pages = resident_pages()


class _Mallinfo(ctypes.Structure):
    _NAMES = "arena ordblks smblks hblks hblkhd usmblks fsmblks uordblks fordblks keepcost"
    _fields_ = [(name, ctypes.c_size_t) for name in _NAMES.split()]


def held_bytes() -> int:
    """What this process holds in host memory, as far as that can be counted."""
    return (0 if holds_tensors() else _tensor_bytes()) + _bytes_in_use()


@functools.cache
def holds_tensors() -> bool:
    """False if torch allocates past glibc, as its Arm builds do, or a preloaded allocator does."""
    before = _bytes_in_use()
    probe = torch.empty(4 * MIB, dtype=torch.uint8, device="cpu")
    return _bytes_in_use() - before >= probe.nbytes // 2


def _tensor_bytes() -> int:
    """Of the host's tensors that Python can reach, each storage once."""
    kinds = torch.Tensor, torch.nn.Parameter
    tensors = (each for each in gc.get_objects() if type(each) in kinds)
    sizes = {}
    for tensor in tensors:
        with contextlib.suppress(RuntimeError):  # a sparse one has no storage
            if tensor.is_cpu:
                storage = tensor.untyped_storage()
                sizes[storage.data_ptr()] = storage.nbytes()
    return sum(sizes.values())


def _bytes_in_use() -> int:
    """What all threads hold from malloc. It needs glibc 2.33, and is zero elsewhere."""
    read = getattr(_glibc(), "mallinfo2", None)
    if not read:
        return 0
    read.restype = _Mallinfo
    info = read()
    return int(info.uordblks + info.hblkhd)


def usage() -> tuple[int, int]:
    """This process's page faults so far, and its peak resident bytes."""
    if sys.platform == "win32":
        return 0, 0
    import resource

    used = resource.getrusage(resource.RUSAGE_SELF)
    return used.ru_minflt, used.ru_maxrss * (1 if sys.platform == "darwin" else KIB)


def resident_pages() -> int:
    try:
        return int(Path("/proc/self/statm").read_bytes().split()[1])
    except OSError:
        return 0
