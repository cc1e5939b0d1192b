"""Where a case runs, and within which limits."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ..devices.protocol import Device
from ..devices.ranks.communicators import Comm
from ..errors import CaseError, OutOfMemory, OverMemoryBudget, first_line, is_out_of_memory
from ..records.metrics import ThreadMetrics
from ..records.row import Work
from ..units import format_size
from .global_state import threads_set
from .options import CaseOptions


@dataclass(frozen=True)
class Conditions:
    """Where and within which limits a case runs."""

    device: Device
    options: CaseOptions
    threads: int = 1
    max_memory: int | None = None
    comm: Comm | None = None  # on ranks, where the device is the whole group
    own_threads: bool = False  # the test has set `threads` itself
    max_time: float = 10.0
    timeout: float = 120.0  # for the next step of a loop
    target: str | None = None  # on one, calls are counted and nothing is timed
    # The lines at which the test has made a tensor whose size rests on guessed values.
    guessed_sizes: Callable[[], list[str]] = list
    # It is entered around the calls after the first.
    repeating: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext
    imported_threads: ThreadMetrics | None = None  # the count that the project's imports leave

    def check_budget(self, size: int) -> None:
        if self.max_memory is not None and size > self.max_memory:
            limit = f"--devperf-max-memory={format_size(self.max_memory).replace(' ', '')}"
            raise OverMemoryBudget(f"its inputs and outputs take {format_size(size)}, over {limit}")

    def check_room(self, size: int) -> None:
        """Refuse what would not fit: the host kills a process instead of failing an allocation."""
        free = self.device.memory.free()
        if size > free and not self.device.is_virtual:
            needed = format_size(size)
            left = format_size(free)
            raise OutOfMemory(f"measuring it needs {needed} of memory, and {left} is free")

    def on_any_rank(self, condition: object) -> bool:
        """Ranks decide together, since they must all make the same number of calls."""
        return not self.device.least(not condition)

    def most(self, value: float) -> float:
        """The highest of the values that the ranks give."""
        return -self.device.least(-value)

    def stated(self, work: Work) -> Work:
        """The work, with what the user stated in place of what we counted."""
        names = ("read_bytes", "write_bytes", "flops")
        values = {name: getattr(self.options, name) for name in names}
        return dataclasses.replace(work, **{k: v for k, v in values.items() if v is not None})

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        try:
            with threads_set(self.threads), self.device.selected():
                yield
        except (MemoryError, RuntimeError) as error:
            if is_out_of_memory(error) and self.device.is_virtual:
                raise CaseError(first_line(error)) from None
            if is_out_of_memory(error):
                cause = ". ".join(first_line(error).split(". ")[:2])  # a page of advice follows
                raise OutOfMemory(f"it ran out of memory ({cause})") from None
            raise
