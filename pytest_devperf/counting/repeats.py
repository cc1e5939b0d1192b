"""Counted repeats of a case's first call. A timed run has them too, as evidence."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace

from .. import virtual_gpu
from ..calls.conditions import Conditions
from ..calls.first_call import FirstCall, Repeater
from ..calls.state.reach import Reach
from ..errors import CaseError, first_line, is_out_of_memory
from ..gc_pause import gc_paused
from ..prediction.summary import Forecast
from ..records.counts import Counts
from ..records.measurement import CallSummary
from . import prices
from .allocations import VirtualAllocations
from .counts import counts_of, operators_of
from .memory import MemoryReading, allocator_steps, memory_of
from .recorder import Recording, record
from .stated import with_stated_work

_LEAST_DRAWS = 4  # that many equal counts show that the random numbers don't size anything
_ALIKE = 0.005  # of the cost; far below any tolerance
_MOST_DRAWS = 32  # the mean of a metric that varies by half is then known within a tenth


class CountedCall:
    """One recorded call, with what the readers make of its trace."""

    def __init__(self, recording: Recording, conditions: Conditions) -> None:
        device = conditions.device
        self.recording = recording
        self.trace = recording.trace
        self.priced_trace = self.trace
        if conditions.target:
            self.priced_trace = with_stated_work(self.trace, conditions.options)
        self._target = virtual_gpu.target() if device.is_virtual else None
        self.prices = prices.prices_of(self._target, device.device.type)

    @functools.cached_property
    def counts(self) -> Counts:
        with gc_paused():  # the collector would walk a long trace again and again
            counts = counts_of(self.priced_trace, self.prices)
        added = len(self.priced_trace.events) - len(self.trace.events)
        return replace(counts, operators=counts.operators - added)

    @functools.cached_property
    def forecast(self) -> Forecast | None:
        """Only a GPU target has one."""
        with gc_paused():
            return Forecast(self.priced_trace, virtual_gpu.time_model()) if self._target else None

    @property
    def judged_us(self) -> float:
        """Its predicted time, or without one its cost."""
        return self.forecast.time_us if self.forecast else self.counts.cost_us

    @functools.cached_property
    def memory(self) -> MemoryReading:
        memory = memory_of(self.trace, self._target)
        if not self._target:
            return memory
        capacity = self._target.usable_bytes
        reserved = (_reserved(own, capacity) for own in allocator_steps(self.trace).values())
        return memory._replace(use=replace(memory.use, reserved_bytes=max(reserved, default=0)))

    def is_like(self, other: "CountedCall") -> bool:
        """A shuffle, for one, only moves a few Python calls."""
        has_its_cost = math.isclose(self.judged_us, other.judged_us, rel_tol=_ALIKE)
        return has_its_cost and self.memory.peak_bytes == other.memory.peak_bytes

    @property
    def summary(self) -> CallSummary:
        memory = self.memory
        operators = operators_of(self.trace)
        return CallSummary(
            operators, memory.allocated_bytes, memory.peak_bytes, None, memory.timeline_mib
        )


def _reserved(steps: list[tuple[int, int, int]], capacity: int) -> int:
    """It is above the capacity only if even giving cached memory back wouldn't help."""
    within = virtual_gpu.reserved_for(steps, capacity)
    return within or virtual_gpu.reserved_for(steps, virtual_gpu.UNLIMITED) or 0


class CountedRepeats:
    """`obstacle` says why there are none: some tensor types and backends can't be watched."""

    def __init__(self, first: FirstCall, one_call: Repeater) -> None:
        self._first = first
        self._one_call = one_call
        self._conditions = first.conditions
        self._taken: CountedCall | None = None
        self.obstacle = ""

    def summarize(self, work: Callable[[], object]) -> CallSummary:
        """Count a repeat that must not fail. The first such one becomes `first`."""
        counted = self._count_if_possible(work, is_vital=True)
        if not counted:
            raise CaseError(f"it can't be counted: {self.obstacle}. Gate it in a timed run")
        self._taken = self._taken or counted
        return counted.summary

    @functools.cached_property
    def first(self) -> CountedCall | None:
        return self._taken or self.seeded(0)

    @functools.cached_property
    def draws(self) -> list[CountedCall]:
        """Many calls with fixed seeds if random numbers decide how much one does, or else none."""
        on_any_rank = self._conditions.on_any_rank
        moved = self._first.moved_generators
        counted = self.first if on_any_rank(moved) else None
        if not counted:
            return []
        # A tensor's values can only steer the code through a sync.
        if not on_any_rank("host" in moved or ("tensors" in moved and counted.counts.syncs)):
            return []
        draws = [counted]
        for seed in range(1, _MOST_DRAWS):
            draws.append(self.seeded(seed) or counted)
            is_decided = len(draws) == _LEAST_DRAWS
            if is_decided and not on_any_rank(not all(map(counted.is_like, draws))):
                return []
        return draws

    def seeded(self, seed: int) -> CountedCall | None:
        work = self._one_call(id)
        with self._first.state.randomness.seeded(seed):
            return self._count_if_possible(work, is_vital=bool(self._conditions.comm))

    def count(self, work: Callable[[], object]) -> CountedCall:
        device = self._conditions.device
        allocations = None
        if device.is_virtual:
            reach = Reach.of(self._first.call)
            allocations = VirtualAllocations(reach, self._first.unreached_bytes)
            del reach  # or the tensors that the call replaces wouldn't be freed
        return CountedCall(record(work, device, allocations), self._conditions)

    def _count_if_possible(self, work: Callable[[], object], is_vital: bool) -> CountedCall | None:
        try:
            return self.count(work)
        except Exception as error:
            # An older torch runs compiled code eagerly here, which may not fit where it does.
            if isinstance(error, CaseError) or (is_vital and is_out_of_memory(error)):
                raise
            self.obstacle = f"watching its operators raised {first_line(error)}"
            return None
        finally:
            self._conditions.device.synchronize()
