"""The counts of a case's call, taken once and shared by the checks."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import replace

from ..calls.footprint import blocks_behind
from ..dry.counting import Counted, count
from ..dry.virtual_memory import VirtualMemory
from ..errors import CaseError, first_line, is_out_of_memory
from ..state.reach import Reach
from ..timing.first_call import FirstCall
from ..timing.rotation import Rotation
from ..timing.trace import Traced

_LEAST_DRAWS = 4  # that many equal counts show that the random numbers don't size anything
_MOST_DRAWS = 32  # the mean of a figure that varies by half is then known within a tenth


class CallCounts:
    """`obstacle` says why there are none: some tensor types and backends can't be watched."""

    def __init__(self, first: FirstCall, rotation: Rotation) -> None:
        self._first = first
        self._rotation = rotation
        self._conditions = first.conditions
        self._taken: Counted | None = None
        self.following: Counted | None = None  # on a target: the call after the first
        self.obstacle = ""

    def trace(self, work: Callable[[], object]) -> Traced:
        """On a target this stands in for the profiler, whose figures differ by machine."""
        counted = self._count(work)
        if not counted:
            raise CaseError(f"it can't be counted: {self.obstacle}. Gate it in a timed run")
        self._taken = self._taken or counted
        return Traced(counted.trace, all_operators=frozenset(counted.trace.operators))

    @functools.cached_property
    def counted(self) -> Counted | None:
        return self._taken or self.seeded(0)

    @functools.cached_property
    def draws(self) -> list[Counted]:
        """Many calls with fixed seeds, if random numbers decide how much a call does."""
        moved = self._first.moved_generators
        counted = self.counted if self._conditions.on_any_rank(moved) else None
        if not counted:
            return []
        # A tensor's values can only steer the code through a sync.
        is_steered = "host" in moved or ("tensors" in moved and counted.counts.syncs)
        if not self._conditions.on_any_rank(is_steered):
            return []
        draws = [counted]
        for seed in range(1, _MOST_DRAWS):
            draws.append(self.seeded(seed) or counted)
            outcomes = {(each.counts.cost_us, each.trace.peak_bytes) for each in draws}
            if len(draws) == _LEAST_DRAWS and not self._conditions.on_any_rank(len(outcomes) > 1):
                return []
        return draws

    @contextlib.contextmanager
    def with_following(self) -> Iterator[None]:
        """Around a call from the first state. On a target, count the next if that state moves on.

        Only that one finds a cache filled, or has an optimizer's state beside its activations.
        """
        first = self._first
        conditions = self._conditions
        moves_on = first.state.changes.cells or self._replaces_tensors
        if not (conditions.target and conditions.on_any_rank(moves_on)):
            yield
            return

        def call() -> None:
            first.finish(first.call.invoke())

        with first.state.later_changes_undone():
            yield
            # The state may be used up after one call, and then no other follows.
            with contextlib.suppress(Exception), first.state.randomness.seeded(0):
                first.call.prepare()
                self.following = count(call, conditions.device, self._memory())

    @functools.cached_property
    def highest(self) -> Counted | None:
        """The call whose memory counts, with its peak above what the first call found."""
        counted = self.counted
        if not (counted and self._conditions.is_virtual and self.following):
            return counted
        start = counted.memory.before_bytes
        later = self.following
        peak = max(later.memory.before_bytes + later.trace.peak_bytes - start, 0)
        if peak <= counted.trace.peak_bytes and not self._replaces_tensors:
            return counted
        trace = replace(counted.trace, peak_bytes=peak, timeline_mib=later.trace.timeline_mib)
        return later._replace(trace=trace, memory=replace(later.memory, before_bytes=start))

    @functools.cached_property
    def _replaces_tensors(self) -> bool:
        """They can't be freed in a call from the first state, since we keep them for the next."""
        changes = self._first.state.changes
        replaced = [cell.before for cell in (*changes.cells, *changes.gradients)]
        return self._conditions.is_virtual and bool(blocks_behind(Reach({".": replaced}).tensors))

    def _memory(self) -> VirtualMemory | None:
        if not self._conditions.is_virtual:
            return None
        reach = Reach.of(self._first.call)
        return VirtualMemory(reach.tensors, reach.optimizers, self._first.unreached_bytes)

    def seeded(self, seed: int) -> Counted | None:
        work = self._rotation.one_call(keep=id)
        with self._first.state.randomness.seeded(seed):
            return self._count(work)

    def _count(self, work: Callable[[], object]) -> Counted | None:
        try:
            return count(work, self._conditions.device, self._memory())
        except Exception as error:
            # An older torch runs compiled code eagerly here, which may not fit where it does.
            is_vital = self._conditions.target or self._conditions.comm
            if isinstance(error, CaseError) or (is_vital and is_out_of_memory(error)):
                raise
            self.obstacle = f"watching its operators raised {first_line(error)}"
            return None
        finally:
            self._conditions.device.synchronize()
