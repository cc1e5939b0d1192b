"""Many calls in a row, whose state runs on: their times, and the memory that they hold."""

import gc
import math
import statistics
import sys
from array import array
from collections.abc import Callable, Collection
from typing import NamedTuple

from ... import clock
from ...calls.first_call import FirstCall
from ...calls.frames import lines_run_by
from ...calls.state.changes import Place
from ...compat.torch_internals import recompile_guard
from ...errors import is_out_of_memory
from ...stats import parameters as params
from ..rotation import Rotation
from ..sampler import Sampler
from .background import Background
from .hidden_state import HiddenState
from .running_state import RunningState

_QUICK_SECONDS = 0.012  # for a call that shows no state
_QUICK_BATCHES = 32  # enough to show a spike among them
_THREAD_BATCHES = 7  # Linux adds up a running thread's time only at each tick
_OBJECT_BYTES = 32  # Python counts its small objects and not their sizes, and most have this one

_clear_interpreter_caches = getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache


class Held(NamedTuple):
    """The memory in use after so many calls, in bytes."""

    calls: int
    device: int
    heap: int
    objects: int
    buffered: int  # of all those, what bounded sequences may hold


class LongRun:
    """It starts with a few batches, or with more if the call has state. Checks may add to them."""

    def __init__(
        self,
        first: FirstCall,
        rotation: Rotation,
        sampler: Sampler,
        state: RunningState,
        hidden: HiddenState,
        background: Background,
    ) -> None:
        self._conditions = first.conditions
        self._device = first.conditions.device
        self._rotation = rotation
        self._sampler = sampler
        self._hidden = hidden
        self._background = background
        self._started = self._device.now()
        self._running: Collection[Place] = ()  # the first batch starts from the restored state
        self._own_cpu = 0.0
        self._host_seconds = 0.0
        self.state = state
        self.batch_calls = sampler.batch_calls
        self.budget = self._conditions.max_time / 2
        self.times = array("d")  # of each batch; arrays allocate no objects
        self.cpu_times = array("d")
        self.is_extended = False
        self.has_ended = False  # its state has run out, as a schedule does

    def begin(self, is_extended: bool) -> None:
        agreed = self._conditions.on_any_rank
        self._background.settle(always=True)
        self._threads_at_start = self._background.seconds()
        self._began = clock.now()
        if agreed(self.state.places):
            self.take(1)  # what it replaces is saved, and so isn't freed
        held = self.held()
        self.take(_QUICK_BATCHES, _QUICK_SECONDS - self.elapsed)
        self.changed = self._hidden.changed()
        self.has_state = agreed(self.state.may_count_for_long or self.changed)
        self.reads_a_clock = agreed(self._hidden.reads_a_clock)
        if self.has_state:
            self.take_up_to(math.ceil(params.LONGEST_PERIOD / self.batch_calls) + 1)
        if self.has_state or self.reads_a_clock:
            calls = sys.maxsize if self.reads_a_clock else 2 * params.EXTENDED_RUN_CALLS
            self.take_up_to(calls // self.batch_calls, params.RARE_COST_SECONDS)
        self.first_window = held, self.held()
        self.is_extended = is_extended and (self.has_state or self.reads_a_clock)
        if self.is_extended:
            # A baseline's own run reaches as far, or its rare cost would seem new.
            if self.has_state:
                self.take_up_to(math.ceil(params.EXTENDED_RUN_CALLS / self.batch_calls))
            calls = sys.maxsize if self.reads_a_clock else params.RAREST_PERIOD
            self.take_up_to(calls // self.batch_calls, params.EXTENDED_RUN_SECONDS - self.elapsed)

    @property
    def elapsed(self) -> float:
        return self._device.now() - self._started

    @property
    def calls(self) -> int:
        return len(self.times) * self.batch_calls

    def take_up_to(self, batches: int, seconds: float = math.inf) -> None:
        self.take(batches - len(self.times), seconds)

    def take(self, batches: int, seconds: float = math.inf) -> None:
        """At least one, unless there is none to take or the run has ended."""
        deadline = min(self.elapsed + seconds, self.budget)
        for _ in range(batches):
            if self.has_ended:
                return
            self._batch()
            self._background.settle()
            if self.elapsed > deadline:
                return

    def restart(self) -> None:
        """The next batch starts from the restored state."""
        self._running = ()

    def lines_in_a_batch(self) -> int:
        """How many lines of Python the next batch runs. It is not timed."""
        lines: list[int] = []
        self._guarded(lambda work: lines.append(lines_run_by(work)))
        return lines[0] if lines else 0

    def _batch(self) -> None:
        def timed(work: Callable[[], object]) -> None:
            seconds = self._device.time_undisturbed(lambda: self._with_clocks(work))
            self.times.append(max(seconds, 1e-10))

        self._guarded(timed)
        del self.cpu_times[len(self.times) :]
        gc.collect(0)  # it is paused, and a cycle may hold tensors

    def _guarded(self, use: Callable[[Callable[[], object]], None]) -> None:
        """An error ends the run, on every rank, if the state that runs on can have caused it."""
        work = self._sampler.unkept_batch(self._running)
        count = len(self.times)
        failed = False

        def guarded() -> None:
            nonlocal failed
            try:
                work()
            except Exception as error:
                guard = recompile_guard(error)
                if not guard and (is_out_of_memory(error) or not self._running):
                    raise
                self.state.unstable_guard = guard or self.state.unstable_guard
                failed = True

        use(guarded)
        self._hidden.note_lengths(was_restored=not self._running)
        self._running = self.state.places
        if self._conditions.on_any_rank(failed):
            self.has_ended = True
            del self.times[count:]

    def _with_clocks(self, work: Callable[[], object]) -> None:
        cpu = clock.cpu_time()
        own = clock.thread_time()
        began = clock.now()
        work()
        self.cpu_times.append(clock.cpu_time() - cpu)
        self._own_cpu += clock.thread_time() - own
        self._host_seconds += clock.now() - began

    def thread_seconds(self) -> float:
        """The time that other Python threads work for a batch, less what a typical one waits."""
        if self._conditions.comm or not self.times:
            return 0.0
        if not (self._background.has_seen_a_new_thread or self._threads_matter()):
            return 0.0
        self.take_up_to(_THREAD_BATCHES)
        if not self._threads_matter():
            return 0.0
        batches = len(self.times)
        typical = min(self._host_seconds / batches, statistics.median(self.times))
        waited = max(typical - self._own_cpu / batches, 0)
        return max(self._threads_have_worked() / batches - waited, 0)

    def _threads_matter(self) -> bool:
        return self._threads_have_worked() >= params.RARE_SHARE * (clock.now() - self._began)

    def _threads_have_worked(self) -> float:
        self._background.settle(always=True)
        return self._background.seconds() - self._threads_at_start

    def held(self, collect: bool = False) -> Held:
        """A full collection of garbage is slow, so it must be asked for."""
        buffered = self._hidden.buffered_bytes()
        gc.collect(2 if collect else 0)
        _clear_interpreter_caches()  # they hold thousands of names, and take long to fill
        self._device.synchronize()
        device, heap = self._device.memory.held()
        heap += self._rotation.referenced_bytes()
        return Held(self.calls, device, heap, sys.getallocatedblocks() * _OBJECT_BYTES, buffered)
