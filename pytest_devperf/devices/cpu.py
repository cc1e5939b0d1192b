"""The CPU as a device."""

import contextlib
import functools
import math
import os
import platform
from collections.abc import Callable

import torch

from .. import clock
from ..errors import Unsupported
from ..units import MIB, format_size
from . import host, host_probes
from .description import Properties
from .memory import CpuMemory
from .protocol import Device
from .streams import StreamPool
from .thread_stream import ThreadStream

_ASSUMED_CACHE = 32 * MIB  # a usual last level, where the system names none
# A virtual machine reports its host's whole cache, of which one core reaches far less.
_LARGEST_CACHE = 128 * MIB
_PREEMPTED_SECONDS = 5e-4  # shorter batches mostly escape the scheduler


class Cpu(Device):
    """Times calls with the host's clock, and runs each stream on a thread."""

    backend = "CPU"
    probe_versions: tuple[str, ...] = ("python", "numpy")
    batch_seconds = 200e-6  # most such batches escape preemption, and dwarf the timer's cost
    collective_backend = "gloo"

    def __init__(self, device: torch.device, threads: int) -> None:
        caches = host.cache_sizes()
        self.device = torch.device("cpu")
        self.name = host.cpu_model()
        self.cache_bytes = min(max(caches.values(), default=_ASSUMED_CACHE), _LARGEST_CACHE)
        outer = (f"L{level} {format_size(caches[level])}" for level in sorted(caches) if level > 1)
        isa = platform.machine(), torch.backends.cpu.get_cpu_capability()
        self.traits = (host.cpu_generation(), *isa, *outer, f"{threads}t")
        self.versions = {}
        self.memory = CpuMemory()
        self.streams = StreamPool(functools.partial(ThreadStream, clock=self.now))
        self._last_seconds = 0.0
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

    def synchronize(self) -> None:
        self.streams.synchronize()

    def time(self, work: Callable[[], object]) -> float:
        # A long batch is preempted and the short probes are not, so the time spent waiting for a
        # core is subtracted. With threads, streams or ranks, that wait is part of the case.
        in_group = torch.distributed.is_available() and torch.distributed.is_initialized()
        alone = torch.get_num_threads() == 1 and not in_group and not any(self.streams)
        watched = alone and self._last_seconds > _PREEMPTED_SECONDS
        waited, used = (host.seconds_without_a_core(), clock.cpu_time()) if watched else (0, 0)
        start = clock.now()
        work()
        self.streams._join()
        seconds = clock.now() - start
        self._last_seconds = seconds
        if watched:  # the CPU time is a lower bound, and includes threads that the call starts
            used = clock.cpu_time() - used
            waited = host.seconds_without_a_core() - waited
            return min(seconds, max(seconds - waited, used))
        return seconds

    def time_undisturbed(self, work: Callable[[], object]) -> float:
        self._last_seconds = math.inf
        return self.time(work)

    def captured(self, work: Callable[[], object]) -> Callable[[], object]:
        raise Unsupported("graph=True needs a device that captures graphs, and the CPU doesn't")

    def flush_cache(self) -> None:
        self._buffer.read_all()

    def probe(self) -> dict[str, float]:
        memory = self._buffer
        probes = {"dispatch": host_probes.dispatch, "matmul": host_probes.matmul}
        probes |= {"clock": host_probes.clock, "paging": host_probes.paging}
        probes |= {"memory": memory.stream, "write": memory.write}
        probes |= {"latency": memory.gather, "cache": memory.reread}
        return {name: host_probes.seconds_of(probe) for name, probe in probes.items()}

    def relocate(self, step: int) -> None:
        if torch.get_num_threads() == 1 and hasattr(os, "sched_setaffinity"):
            allowed = os.sched_getaffinity(0)
            core = self._cores[step % len(self._cores)]
            if core in allowed:
                with contextlib.suppress(OSError):
                    try:
                        os.sched_setaffinity(0, {core})
                    finally:
                        os.sched_setaffinity(0, allowed)

    @functools.cached_property
    def _buffer(self) -> host_probes.HostMemory:
        return host_probes.HostMemory(max(2 * self.cache_bytes, 16 * MIB))
