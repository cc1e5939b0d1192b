"""What the engine needs from a device."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol

import torch
from torch.profiler import ProfilerActivity

from .. import clock
from . import host_probes
from .description import Properties
from .memory import Memory
from .streams import StreamPool
from .timers import QueueTimer


class Timing(Protocol):
    """A device's clock, and the ways to time work with it."""

    def expect_streams(self, streams: Sequence[torch.Stream]) -> None:
        """From now on, time these streams too."""
        return

    def synchronize(self) -> None: ...

    def now(self) -> float:
        """The clock that time budgets run on, in seconds."""
        return clock.now()

    def time(self, work: Callable[[], object]) -> float:
        """The seconds that the device spends on what `work` launches, on any stream."""

    def time_undisturbed(self, work: Callable[[], object]) -> float:
        """Like `time`, at a higher cost: it always leaves out waiting for a core."""
        return self.time(work)

    def queue_timer(self) -> QueueTimer | None:
        """A new timer that leaves launching out, if the device has a queue to fill."""
        return None

    def captured(self, work: Callable[[], object]) -> Callable[[], object]:
        """A function that replays the work as a graph. Capturing runs none of it."""

    def on_the_graphs_stream(self) -> AbstractContextManager[object]:
        """Make the stream on which graphs are captured the current one."""
        return nullcontext()

    def release_graphs(self) -> None:
        """Destroy what has been captured."""
        return

    def throttled(self) -> bool:
        """Whether the device has lowered its clock just now."""
        return False


class Probing(Protocol):
    """The state of the machine under a device."""

    def probe(self) -> dict[str, float]:
        """The seconds that each of some fixed pieces of work takes just now."""

    def host_probe(self) -> float:
        """The seconds of a fixed piece of interpreting, which launching mostly is."""
        return host_probes.seconds_of(host_probes.dispatch)

    def relocate(self, step: int) -> None:
        """Move to another core for each step, as a busy sibling thread slows only one core."""
        return


class Device(Timing, Probing, Protocol):
    """A backend. The defaults here suit a simple device."""

    device: torch.device
    name: str  # the model
    backend: str  # ByteMLPerf's word for the kind: CPU, GPU
    cache_bytes: int  # of the last level
    traits: tuple[str, ...]  # with the name, all that decides the device class
    versions: Mapping[str, str]  # of its runtime: shown when they differ, never a new class
    probe_versions: tuple[str, ...]  # the software on which the probes' own speed depends
    batch_seconds: float  # calls are timed in batches of about this length
    collective_backend: str
    profiler_activity: ProfilerActivity | None = None
    profiler_lingers: bool = False  # a process that has profiled its kernels launches more slowly
    is_virtual: bool = False  # its large tensors have no real values
    loads_lazily: bool = False  # a kernel's first call takes much longer than the next
    flush_instruction_cache: Callable[[], object] | None = None
    memory: Memory
    streams: StreamPool

    def properties(self) -> Properties: ...

    def selected(self) -> AbstractContextManager[object]:
        """Make this the current device."""
        return nullcontext()

    def make_current(self) -> None:
        """As `selected`, for good."""
        return

    def admits_one_process(self) -> bool:
        """Whether no other process can use it while this one lives."""
        return False

    def least(self, value: float) -> float:
        """The lowest of the values that the ranks give. Without ranks, it is the value."""
        return value

    def flush_cache(self) -> None: ...
