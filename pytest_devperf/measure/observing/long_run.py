"""Many calls in a row, whose state runs on: their mean time, and the memory that they keep."""

import gc
import math
import statistics
import sys
from array import array
from collections.abc import Collection

from ... import clock
from ...errors import is_out_of_memory
from ...records.observation import Observation
from ...stats import parameters as params
from ...stats.periodic import rare_cost, unexplained_share
from ...torch_compat import recompile_guard
from ...units import GIB, KIB, counted, format_seconds, significant
from ..changes import Place
from ..first_call import FirstCall
from ..rotation import Rotation
from ..sampler import Sampler
from .background import Background
from .state import FreeState, HiddenState

_QUICK_SECONDS, _QUICK_BATCHES, _QUICK_EXTENSION = 0.012, 32, 0.1
_RARE_SECONDS = 0.1  # a call with state, or one that reads a clock, is watched for so long
_TIMER_SECONDS, _MOST_BATCHES = 1.0, 50_000  # once a timer seems to set something off
_GROSS_SHARE = 0.2  # of the time; only so large a cost is followed up beyond the usual period
_FILLING_CALLS, _FILLING_BYTES = 4096, GIB  # a cache that holds more than either counts as a leak
_LEAST_WINDOWS = 2  # before the one that decides
_OBJECT_BYTES = 32  # Python counts its small objects and not their sizes, and most have this one
_EXACT_CALLS, _HEAP_NOISE = 50, 16 * KIB  # over fewer calls, growth below this may be chance
_NOTABLE_THREADS = 0.05  # of the run's time


class LongRun:
    """A call that shows no state gets a quick look. Only a suspicion makes the run long."""

    def __init__(
        self,
        first: FirstCall,
        rotation: Rotation,
        sampler: Sampler,
        free: FreeState,
        hidden: HiddenState,
        background: Background,
    ) -> None:
        self._rotation = rotation
        self._hidden = hidden
        self._conditions, self._device = first.conditions, first.conditions.device
        self._sampler, self._free, self._background = sampler, free, background
        self._budget = self._conditions.max_time / 2
        self._started = self._device.now()
        self._times, self._cpu_times = array("d"), array("d")  # arrays allocate no objects
        self._own_cpu = self._host_seconds = 0.0
        self._running: Collection[Place] = ()  # the first batch starts from the restored state
        self._ended = False
        self._suspect = False

    def observe(self, checks: Collection[str], may_grow: bool) -> dict[str, Observation]:
        """With `may_grow` the baseline leaks too, so a cache isn't given the time to fill."""
        self._background.settle(always=True)
        threads, began = self._background.seconds(), clock.now()
        if self._conditions.on_any_rank(self._free.places):
            self._take(1)  # what it replaces is saved, and so isn't freed
        held, start, size = self._held(), len(self._times), self._sampler.batch_calls
        self._take(_QUICK_BATCHES, _QUICK_SECONDS - self._elapsed)
        changed = self._hidden.changed()
        period = math.ceil(params.LONGEST_PERIOD / size) + 1
        if has_state := self._conditions.on_any_rank(self._free.counts or changed):
            self._take(period - len(self._times))
            self._take(params.RAREST_PERIOD // size - len(self._times), _RARE_SECONDS)
        if self._conditions.on_any_rank(self._hidden.reads_a_clock):
            self._take(_MOST_BATCHES, _RARE_SECONDS)
        growth = self._growth(held, len(self._times) - start)
        observations = {}
        if "mean" in checks:
            self._look_for_repeats(has_state)
            self._background.settle(always=True)
            threads = self._background.seconds() - threads
            notable = threads > _NOTABLE_THREADS * (clock.now() - began)
            observations["mean"] = self._mean(threads * notable, has_state, "random" in changed)
        if "leak" in checks:
            observations["leak"] = self._leak(growth, may_grow, changed)
        return observations

    @property
    def _elapsed(self) -> float:
        return self._device.now() - self._started

    def _take(self, batches: int, seconds: float = math.inf) -> None:
        """At least one, unless there is none to take or the run has ended."""
        deadline = min(self._elapsed + seconds, self._budget)
        for _ in range(batches):
            if self._ended:
                return
            self._batch()
            self._background.settle()
            if self._elapsed > deadline:
                return

    def _batch(self) -> None:
        work, failed = self._sampler.unkept_batch(self._running), False

        def guarded() -> None:
            nonlocal failed
            cpu, own, began = clock.cpu_time(), clock.thread_time(), clock.now()
            try:
                work()
            except Exception as error:  # state that runs on may come to an end, as a schedule does
                guard = recompile_guard(error)
                if not guard and (is_out_of_memory(error) or not self._running):
                    raise
                failed, self._free.unstable_guard = True, guard or self._free.unstable_guard
            self._cpu_times.append(clock.cpu_time() - cpu)
            self._own_cpu += clock.thread_time() - own
            self._host_seconds += clock.now() - began

        seconds = self._device.time_undisturbed(guarded)
        self._running = self._free.places
        self._ended = self._conditions.on_any_rank(failed)
        self._cpu_times.pop() if self._ended else self._times.append(max(seconds, 1e-10))
        self._hidden.note_lengths()
        gc.collect(0)  # it is paused, and a cycle may hold tensors

    def _look_for_repeats(self, has_state: bool) -> None:
        share = -self._device.least(-unexplained_share(self._times)) if self._times else 0
        self._suspect = share > params.RARE_SHARE * (1 if has_state else 2)
        if not self._suspect or self._elapsed > self._budget:
            return
        laps = params.LEAST_LAPS + 1
        if share > _GROSS_SHARE and self._conditions.on_any_rank(self._hidden.reads_a_clock):
            self._take(_MOST_BATCHES, _TIMER_SECONDS)
        elif share > _GROSS_SHARE and has_state:
            self._take(laps * min(len(self._times), params.RAREST_PERIOD) - len(self._times))
        wanted = laps * params.LONGEST_PERIOD - len(self._times)
        if has_state:
            self._take(wanted)
        elif params.LEAST_LAPS * 2 * statistics.median(self._times) < _QUICK_EXTENSION:
            self._take(wanted, _QUICK_EXTENSION)

    def _mean(self, threads: float, has_state: bool, draws: bool) -> Observation:
        size, count = self._sampler.batch_calls, len(self._times)
        ratio, error, causes = 1.0, 0.0, []
        if self._suspect:
            # The host spins while another tenant has the GPU, so there CPU time tells nothing.
            alone = self._device.device.type == "cpu" and not self._conditions.comm
            cpu_times = self._cpu_times if alone and has_state else []
            if alone and self._hidden.reads_a_clock:  # what a timer sets off may only wait
                cpu_times = self._times
            ratio, period, events = rare_cost(self._times, cpu_times, bool(self._free.places))
            error = abs(ratio - 1) / math.sqrt(events) if events else 0.0
            if ratio != 1:
                calls = "calls" if size == 1 else f"batches of {size} calls"
                causes.append(f"a cost comes {'about ' * bool(events)}once in {period:.0f} {calls}")
        # Threads that the call waits for are in its time already.
        waited = max(min(self._host_seconds, sum(self._times)) - self._own_cpu, 0)
        if count and not self._conditions.comm and threads - waited > 0:
            ratio += (threads - waited) / count / statistics.median(self._times)
            causes.append(f"other threads work for {format_seconds(threads / count / size)} a call")
        figures = {"ratio": significant(ratio, 3)}
        if ratio != 1:
            figures["error"] = significant(math.hypot(error, params.RARE_COST_SD * (ratio - 1)), 2)
        remarks = {"ratio": " and ".join(causes)} if causes else {}
        if (
            has_state
            and count * size < params.LONGEST_PERIOD * (1, params.LEAST_LAPS)[self._suspect]
        ):
            why = "its state ran out" if self._ended else "half of max_time was used up"
            remarks["reach"] = f"after {counted(count * size, 'call')} {why}"
        return Observation(figures, remarks, varies=ratio != 1 or draws)

    def _held(self, collect: bool = False) -> tuple[int, int, int]:
        """Bytes on an accelerator, in the host's heap, and in Python's small objects."""
        self._hidden.drain_buffers()
        gc.collect(2 if collect else 0)  # a full one is slow, so only the deciding window gets it
        self._device.synchronize()
        device, heap = self._device.held_memory()
        return (
            device,
            heap + self._rotation.referenced_bytes(),
            sys.getallocatedblocks() * _OBJECT_BYTES,
        )

    def _growth(
        self, before: tuple[int, ...], batches: int, collect: bool = False
    ) -> tuple[float, float]:
        """For each call since then: on an accelerator, and on the host."""
        calls = max(batches, 1) * self._sampler.batch_calls
        device, heap, objects = (
            new - old for new, old in zip(self._held(collect), before, strict=True)
        )
        host = heap * (heap > _HEAP_NOISE)
        host += max(objects, 0) * (objects > _HEAP_NOISE or calls >= _EXACT_CALLS)
        return -self._device.least(-device / calls), -self._device.least(-host / calls)

    def _leak(self, growth: tuple[float, float], may_grow: bool, changed: list[str]) -> Observation:
        """Windows of calls follow each other until one keeps nothing, or a limit is reached."""
        size, windows, kept = self._sampler.batch_calls, [growth], 0.0
        room = self._device.least(min(_FILLING_BYTES, self._device.free_memory() // 4))
        deadline, self._budget = self._elapsed + self._budget, math.inf
        least, last = len(self._times), False
        while max(windows[-1]) >= params.LEAK_BYTES and not (last or self._ended):
            start, rate = len(self._times), sum(map(abs, windows[-1])) * size
            spent = start * size > _FILLING_CALLS or kept > room or self._elapsed > deadline
            last = (spent or may_grow) and len(windows) >= _LEAST_WINDOWS
            batches = min(max(least, start // 4), int(room / 8 / rate))
            held = self._held(collect=last)
            self._take(max(batches, 1), self._conditions.max_time / 8)
            windows.append(self._growth(held, len(self._times) - start, collect=last))
            kept += rate * (len(self._times) - start)
        device, host = (max(min(side), 0) for side in zip(*windows[-2:], strict=True))
        if max(device, host) < params.LEAK_BYTES:
            return Observation({"bytes": 0})
        where = "on the device" if device > host else "on the host"
        holders = [name for name in (*self._free.growing, *changed) if name.strip("[]0123456789")]
        remark = f"{where}, still after {counted(len(self._times) * size, 'call')}"
        remark += f"; {holders[0]} grows" if holders else ""
        return Observation({"bytes": significant(device + host, 3)}, {"bytes": remark}, varies=True)
