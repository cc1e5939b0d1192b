"""The CPU as a device."""

import contextlib
import functools
import mmap
import os
import platform
from collections.abc import Callable, Mapping
from time import perf_counter, process_time

import torch
from torch.profiler import ProfilerActivity

from ..errors import Unsupported
from ..units import MIB, format_size
from . import heap, host, host_probes
from .description import MemoryStats, Properties
from .streams import StreamPool
from .thread_stream import ThreadStream

_ASSUMED_CACHE = 32 * MIB
# A virtual machine reports its host's whole cache, of which one core reaches far less.
_LARGEST_CACHE = 128 * MIB
_FEW_FAULTS = 8
_PREEMPTED_SECONDS = 5e-4


class Cpu:
    backend = "CPU"
    probe_versions: tuple[str, ...] = ("python", "numpy")
    batch_seconds = 200e-6  # most such batches escape preemption, and dwarf the timer's cost
    collective_backend = "gloo"
    profiler_activity: ProfilerActivity | None = None
    flush_instruction_cache: Callable[[], object] | None = None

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
        self.streams = StreamPool(functools.partial(ThreadStream, clock=self.now))
        self._threads = threads
        self._last_seconds = 0.0
        self._faults = self._resident = 0
        self._cores = host.alike_cores()[:4]

    def properties(self) -> Properties:
        return Properties(
            name=self.name,
            memory_bytes=host.total_memory(),
            cache_bytes={f"L{level}": size for level, size in sorted(host.cache_sizes().items())},
            driver_version=None,
            runtime_version=torch.backends.cpu.get_cpu_capability(),
            supports_float16=True,  # torch converts where the processor can't
            supports_bfloat16=True,
            multiprocessors=len(host.usable_cores()),
        )

    def memory_stats(self) -> MemoryStats:
        resident = heap.resident_pages() * mmap.PAGESIZE
        return MemoryStats(resident, resident, max(resident, heap.peak_bytes()), self.free_memory())

    def unified_bytes(self, size: int) -> torch.Tensor | None:
        return torch.empty(size, dtype=torch.uint8, device="cpu")

    def selected(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def settle_allocator(self) -> None:
        heap.settle()

    def large_blocks_fresh(self) -> contextlib.AbstractContextManager[object]:
        return heap.large_blocks_fresh()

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
        self.streams.synchronize()

    def now(self) -> float:
        return perf_counter()

    def time(self, work: Callable[[], object]) -> float:
        # Short batches mostly escape preemption, as the probes do. Long ones can't, so the time
        # that other processes had the core is taken off. Our own threads and ranks are part of
        # the case, and waiting for those counts.
        in_group = torch.distributed.is_available() and torch.distributed.is_initialized()
        alone = self._threads == 1 and not in_group and not any(self.streams)
        watched = alone and self._last_seconds > _PREEMPTED_SECONDS
        waited, used = (host.seconds_without_a_core(), process_time()) if watched else (0, 0)
        start = perf_counter()
        work()
        self.streams._join()
        seconds = self._last_seconds = perf_counter() - start
        if watched:  # never below the processor time, which has any threads of the callable's
            used, waited = process_time() - used, host.seconds_without_a_core() - waited
            return min(seconds, max(seconds - waited, used))
        return seconds

    def queue_timer(self) -> None:
        """On the CPU, launching is part of the work."""

    def captured(self, work: Callable[[], object]) -> Callable[[], object]:
        raise Unsupported("graph=True needs a device that captures graphs, and the CPU doesn't")

    def throttled(self) -> bool:
        return False  # the probes follow its clock

    def least(self, value: float) -> float:
        return value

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
            "latency": self._memory.gather,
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
