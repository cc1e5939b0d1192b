"""The CPU as a device."""

import contextlib
import functools
import mmap
import os
import platform
from collections.abc import Callable, Mapping
from time import perf_counter

import torch

from ..core.units import MIB, format_size
from . import heap, host, host_probes

_ASSUMED_CACHE = 32 * MIB
# A virtual machine reports its host's whole cache, of which one core reaches far less.
_LARGEST_CACHE = 128 * MIB
_FEW_FAULTS = 8


class Cpu:
    backend = "CPU"
    probe_versions: tuple[str, ...] = ("python", "numpy")

    def __init__(self, device: torch.device, threads: int) -> None:
        caches = host.cache_sizes()
        self.device = torch.device("cpu")
        self.name = host.cpu_model()
        self.cache_bytes = min(max(caches.values(), default=_ASSUMED_CACHE), _LARGEST_CACHE)
        self.traits: tuple[str, ...] = (
            host.cpu_generation(),
            platform.machine(),
            torch.backends.cpu.get_cpu_capability(),
            *(f"L{level} {format_size(caches[level])}" for level in sorted(caches) if level > 1),
            f"{threads}t",
        )
        self.versions: Mapping[str, str] = {}
        self._threads = threads
        self._faults = self._resident = 0
        self._cores = host.alike_cores()[:4]

    def selected(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def levelled(self) -> contextlib.AbstractContextManager[object]:
        return heap.levelled()

    def pool_size(self) -> int:
        # Reading it is slow, and without page faults it hasn't grown.
        if (faults := heap.page_faults()) > self._faults + _FEW_FAULTS:
            self._resident = heap.resident_pages() * mmap.PAGESIZE
        self._faults = faults
        return self._resident

    def free_memory(self) -> int:
        return host.free_memory()

    def release_memory(self) -> None:
        """torch keeps no cache of host memory."""

    def synchronize(self) -> None:
        """Calls on the CPU return when they are done."""

    def now(self) -> float:
        return perf_counter()

    def time(self, work: Callable[[], object]) -> float:
        start = perf_counter()
        work()
        return perf_counter() - start

    def flush_cache(self) -> None:
        self._memory.read_all()

    def probe(self) -> dict[str, float]:
        probes = {
            "dispatch": host_probes.dispatch,
            "matmul": host_probes.matmul,
            "clock": host_probes.clock,
            "paging": host_probes.paging,
            "memory": self._memory.stream,
            "write": self._memory.write,
            "cache": self._memory.reread,
        }
        return {name: host_probes.seconds_of(probe) for name, probe in probes.items()}

    def relocate(self, step: int) -> None:
        if self._threads == 1 and hasattr(os, "sched_setaffinity"):
            allowed = os.sched_getaffinity(0)
            if (core := self._cores[step % len(self._cores)]) in allowed:
                with contextlib.suppress(OSError):
                    try:
                        os.sched_setaffinity(0, {core})
                    finally:
                        os.sched_setaffinity(0, allowed)

    @functools.cached_property
    def _memory(self) -> host_probes.HostMemory:
        return host_probes.HostMemory(max(2 * self.cache_bytes, 16 * MIB))
