"""What the engine needs from a device."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Protocol

import torch
from torch.profiler import ProfilerActivity

from .description import MemoryStats, Properties
from .queue_timer import QueueTimer
from .streams import StreamPool


class Device(Protocol):
    device: torch.device
    name: str  # the model
    backend: str  # ByteMLPerf's word for the kind: CPU, GPU
    cache_bytes: int  # of the last level
    traits: tuple[str, ...]  # with the name, all that decides the device class
    versions: Mapping[str, str]  # of its runtime: shown when they differ, never a new class
    # The versions on which the probes' own speed depends.
    probe_versions: tuple[str, ...]
    batch_seconds: float  # calls are timed in batches of about this length
    collective_backend: str
    profiler_activity: ProfilerActivity | None
    flush_instruction_cache: Callable[[], object] | None
    streams: StreamPool

    def properties(self) -> Properties: ...

    def memory_stats(self) -> MemoryStats: ...

    def unified_bytes(self, size: int) -> torch.Tensor | None:
        """Memory that the host and the device both reach, if there is such."""

    def selected(self) -> AbstractContextManager[object]:
        """Make this the current device."""

    def settle_allocator(self) -> None:
        """Before a case's copies are made, put the allocator in a long-running program's state."""

    def large_blocks_fresh(self) -> AbstractContextManager[object]:
        """While a case is timed, earlier work has no bearing on which blocks are reused."""

    def pool_size(self) -> int:
        """The bytes that the allocator holds. A call during which this grew is not typical."""

    def free_memory(self) -> int: ...

    def release_memory(self) -> None:
        """Hand cached, unused memory back, so that another process can have it."""

    def synchronize(self) -> None: ...

    def now(self) -> float:
        """The clock that time budgets run on, in seconds."""

    def time(self, work: Callable[[], object]) -> float:
        """The seconds that the device spends on what `work` launches, on any stream."""

    def queue_timer(self) -> QueueTimer | None:
        """A new timer that leaves launching out, if the device has a queue to fill."""

    def captured(self, work: Callable[[], object]) -> Callable[[], object]:
        """A function that replays the work as a graph. Capturing runs none of it."""

    def throttled(self) -> bool:
        """Whether the device has lowered its clock just now."""

    def least(self, value: float) -> float:
        """The lowest of the values that the ranks give. Alone, it is the value."""

    def flush_cache(self) -> None: ...

    def probe(self) -> dict[str, float]:
        """The seconds that each of some fixed pieces of work takes just now."""

    def relocate(self, step: int) -> None:
        """Move to this step's core, where there is a choice: a busy sibling slows only one."""
