"""The virtual GPU's memory, as torch's caching allocator would keep it."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import native
from .model import target

DEVICES = 8  # as in device.cpp
UNLIMITED = 1 << 60

# In the order of allocator.h.
STATS = "allocation", "segment", "allocated_bytes", "reserved_bytes", "requested_bytes"
_POOLS = "all", "small_pool", "large_pool"
_FIELDS = "current", "peak", "allocated", "freed"
_LOGGED_AT_ONCE = 64


class Logged(NamedTuple):
    address: int
    size: int  # negative for a block that is freed
    stream: int
    device: int


def held() -> int:
    """In the tensors of all devices, and in the pools that CUDA graphs keep beyond those."""
    return native.call("held") + idle_in_graphs()


def idle_in_graphs(pool: int = 0) -> int:
    """In one pool, or by default in all."""
    return native.call("idle_in_graphs", pool)


def failures() -> int:
    """How often memory has run out so far."""
    return native.call("failures")


def empty_cache() -> None:
    native.call("empty_cache")


def allow_beyond_capacity(size: int) -> None:
    """For what only the gate holds, and what it has yet to judge."""
    native.call("set_capacity", target().usable_bytes + size)


@contextlib.contextmanager
def capacity_restored() -> Iterator[None]:
    try:
        yield
    finally:
        allow_beyond_capacity(0)


def reserved_for(steps: Sequence[tuple[int, int, int]], capacity: int) -> int | None:
    """The most that a new allocator would reserve, or None if it would run out.

    Each step is a block, its size or 0 to free it, and its stream.
    """
    rows = np.array(steps, dtype=np.int64)
    reserved = native.call("simulate", int(rows.ctypes.data), len(rows), capacity)
    return None if reserved < 0 else reserved


def set_logging(is_on: bool) -> None:
    native.call("set_logging", int(is_on))


def logged() -> Iterator[Logged]:
    """Each allocation and free since this was last asked."""
    entries = _entries()
    count = _LOGGED_AT_ONCE
    while count == _LOGGED_AT_ONCE:
        count = native.call("take_logged", entries, _LOGGED_AT_ONCE)
        yield from [Logged(*entry) for entry in entries[:count]]


@functools.cache
def _entries() -> Any:
    return (ctypes.c_int64 * len(Logged._fields) * _LOGGED_AT_ONCE)()


def stats(device: int) -> dict[str, Any]:
    """As `torch.cuda.memory_stats_as_nested_dict` gives them."""
    numbers = (ctypes.c_int64 * (len(STATS) * len(_POOLS) * len(_FIELDS) + 3))()
    native.call("read_stats", device % DEVICES, numbers)
    *own, retries, ooms, idle = numbers
    remaining = iter(own)
    found: dict[str, Any] = {
        name: {pool: dict(zip(_FIELDS, remaining, strict=False)) for pool in _POOLS}
        for name in STATS
    }
    none = dict.fromkeys(_FIELDS, 0)
    split = none | {"current": idle, "peak": idle}
    return found | {
        "active": found["allocation"],
        "active_bytes": found["allocated_bytes"],
        "inactive_split": dict.fromkeys(_POOLS, none),
        "inactive_split_bytes": {"all": split, "small_pool": none, "large_pool": split},
        "oversize_allocations": none,
        "oversize_segments": none,
        "num_alloc_retries": retries,
        "num_ooms": ooms,
        "max_split_size": -1,
    }


def free_and_total(device: int) -> tuple[int, int]:
    reserved = stats(device)["reserved_bytes"]["all"]["current"]
    return max(target().usable_bytes - reserved, 0), target().memory_bytes


def reset_peaks() -> None:
    for device in range(DEVICES):
        native.call("reset_peaks", device)


def most_reserved() -> int:
    """On any one device, since the peaks were reset."""
    return max(int(stats(device)["reserved_bytes"]["all"]["peak"]) for device in range(DEVICES))
