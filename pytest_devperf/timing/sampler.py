"""The sampling loop."""

import collections
import contextlib
import functools
import itertools
import math
import statistics
from collections.abc import Callable, Collection, Iterator
from typing import Any

from ..calls.state.changes import Place
from ..devices.protocol import Device
from ..errors import as_repeat
from ..gc_pause import gc_paused
from ..records import asides
from ..records.metrics import HostTime
from ..records.readings import Block, trimmed_mean
from ..units import MIB, format_seconds, significant
from .rotation import Rotation

_MAX_BATCH_CALLS = 2000  # each call's arguments are laid out beforehand
_MOST_STRETCH = 8  # if the sides differ by more than this factor, batch size is irrelevant
_LAUNCH_SECONDS = 4e-3  # the longest that launching a batch of several calls may take
_NOTABLE_LAUNCH = 200e-6  # a quicker launch is not worth a note
_LAUNCH_BUDGET = 0.02  # seconds; every case on an accelerator pays them
_LAUNCH_BATCHES = 40  # enough for a steady lower quartile
_LEAST_LAUNCH_BATCHES = 3  # even beyond that budget
_SAMPLE_SECONDS = 3e-3  # short, so that the probes after it meet the same machine
_BLOCK_SECONDS = 0.03  # a slow case gets fewer samples, for the same reason
_BLOCK_SAMPLES = 5  # a block's time leaves out the slowest fifth
_WARM_UP_SECONDS = 0.02  # bounds the warm-up of a slow call
_WARM_UP_CALLS = 12  # batches; enough to double their size to the largest
_RETRIES = 40  # of batches during which memory grew; a leak would never stop
# A heap that grows in small steps needs many retries, so each counts as a fraction of one.
_SMALL_GROWTH = 2 * MIB
_SMALL_RETRY = 1 / 8
_SECONDS_PER_FRESH_BYTE = 1e-9  # a page fault takes a few microseconds
_RESOLUTION = 1e-10  # a timer may read zero, which has no logarithm


class Sampler:
    """Times batches of calls. A sample is the median of the batches of a few milliseconds."""

    def __init__(
        self,
        rotation: Rotation,
        device: Device,
        fn: Callable[..., Any] | None = None,  # in place of the rotation's own
        before: Callable[[], object] | None = None,  # runs untimed before each batch
        graph: bool = False,
    ) -> None:
        self._rotation = rotation
        self._device = device
        self._fn = fn
        self.before = before
        self._graph = graph
        # With no tensor on the device, a full queue would hide all that the call does.
        self._queue = device.queue_timer() if rotation.on_device else None
        self._fastest = math.inf  # of one call
        self._fastest_launch = math.inf
        self.throttled_batches = 0
        self.batch_calls = 1
        self._longest: float = 1
        self._flushed = False  # before every batch, so that none is warmer than the first
        self._steps = itertools.count()
        self._latest: collections.deque[float] = collections.deque(maxlen=8)  # batches, per call
        # A race reports errors itself.
        self._explained = contextlib.nullcontext if fn else as_repeat
        self._retries: float = _RETRIES

    def warm_up(self, seconds: float = _WARM_UP_SECONDS, batches: int = _WARM_UP_CALLS) -> float:
        """Settle caches and the allocator, choose the batch size, and estimate one call's time."""
        self._longest = self._device.least(min(self._rotation.longest_batch, _MAX_BATCH_CALLS))
        self._flushed = bool(self._device.least(self._rotation.flushes_always))
        deadline = self._device.now() + seconds
        with gc_paused(), self._explained():
            for _ in range(max(batches, 1)):
                self._fastest = min(self._fastest, self._batch())
                launch = self._queue.launch_seconds / self.batch_calls if self._queue else 0
                self._fastest_launch = min(self._fastest_launch, launch)
                # A power of two, so that processes mostly agree on it.
                while self.batch_calls * 2 <= self._longest and self._batch_is_short():
                    self.batch_calls *= 2
                if self._device.now() >= deadline:
                    break
        return self._fastest

    @property
    def slowing(self) -> float:
        """The time of the latest calls over that of the first ones."""
        return min(self._latest) / self._fastest if self._latest else 1.0

    def match_batches(self, calls: int) -> None:
        """Take another sampler's batch size: the size moves a short call's time by up to 10%."""
        near = 1 / _MOST_STRETCH <= calls / self.batch_calls <= _MOST_STRETCH
        if near and calls <= self._longest:
            self.batch_calls = calls

    def _batch_is_short(self) -> bool:
        calls = self.batch_calls
        target = self._device.batch_seconds
        quick_to_launch = 2 * calls * self._fastest_launch < _LAUNCH_SECONDS
        return calls * self._fastest < target / 1.5 and quick_to_launch

    def block(self) -> Block:
        """A few samples, each followed by the probes."""
        device = self._device
        step = next(self._steps)
        device.relocate(step)
        if step == 0:  # the probes may have memory to set up, which would use up the block
            self._probe()
        start = device.now()
        samples: list[float] = []
        probes: list[dict[str, float]] = []
        with gc_paused(), self._explained():
            while len(samples) < _BLOCK_SAMPLES and device.now() - start < _BLOCK_SECONDS:
                samples.append(self._sample())
                probes.append(self._probe())
            while len(probes) < 3:  # a slow case leaves room for few samples
                probes.append(self._probe())
        columns = {name: [max(p[name], _RESOLUTION) for p in probes] for name in probes[0]}
        levels = {name: significant(trimmed_mean(times), 4) for name, times in columns.items()}
        return Block(tuple(map(significant, samples)), levels, significant(device.now() - start, 3))

    def _probe(self) -> dict[str, float]:
        probes = (self._queue or self._device).probe() | self._rotation.probe()
        if self._queue and not self._queue.hides_launches:  # then the host's speed counts too
            probes["dispatch"] = self._device.host_probe()
        return probes

    def turn(self, core: int, batches: int) -> float:
        """The fastest of a few batches, since the other side has just evicted our caches."""
        self._device.relocate(core)
        with gc_paused(), self._explained():
            times = [self._batch() for _ in range(1 if self._flushed else batches)]
        return significant(min(times))

    def settled_sample(self, core: int) -> float:
        """One sample, after other work has had the core and its caches."""
        self._device.relocate(core)
        with gc_paused(), self._explained():
            first = self._batch()
            # A slow call is used at once: cold code hardly affects it, and repeating it is costly.
            return significant(first if first > _BLOCK_SECONDS else self._sample())

    def short_turn(self) -> float:
        """A candidate's turn in a race. Of three batches, the median leaves out the cold first."""
        first = self._batch()
        if first > _SAMPLE_SECONDS:
            return first
        return statistics.median([first, self._batch(), self._batch()])

    def unkept_batch(self, running: Collection[Place]) -> Callable[[], None]:
        """A batch of the usual size that holds on to no result."""
        return self._rotation.batch(self.batch_calls, keep=id, running=running)

    def launch_time(self) -> HostTime | None:
        """The host's microseconds for one call while the device is held back, and for a probe."""
        device = self._device
        launches = list[float]()
        probes = []

        def timed(work: Callable[[], object]) -> None:
            start = device.now()
            work()
            launches.append((device.now() - start) / self.batch_calls)

        deadline = device.now() + _LAUNCH_BUDGET
        with gc_paused():
            while self._queue and len(launches) < _LAUNCH_BATCHES:
                if self._queue.time(functools.partial(timed, self._work())) is None:
                    launches.pop()  # so this ends once it is known whether the call waits
                elif not self._queue.hides_launches:
                    return None
                elif len(launches) >= _LEAST_LAUNCH_BATCHES and device.now() > deadline:
                    break
                probes.append(device.host_probe())
        if not launches:
            return None
        return HostTime(_lower_quartile_us(launches), _lower_quartile_us(probes))

    def _work(self) -> Callable[[], object]:
        work = self._rotation.batch(self.batch_calls, self._fn)
        return self._device.captured(work) if self._graph else work

    def _sample(self) -> float:
        deadline = self._device.now() + _SAMPLE_SECONDS
        batches = [self._batch()]
        while self._device.now() < deadline and len(batches) < 100:
            batches.append(self._batch())
        return statistics.median_low(batches)  # of two, the slower may have been interrupted

    def _batch(self) -> float:
        device = self._device
        while True:
            work = self._work()
            if self.before:
                self.before()
            pool = device.memory.pool_size()
            seconds = (self._queue or device).time(work)
            if seconds is None:
                continue
            # Retry while fresh pages take a noticeable share of the time. A leak ends the retries.
            growth = device.memory.pool_size() - pool
            growing = growth * _SECONDS_PER_FRESH_BYTE >= seconds / 20 > 0
            throttled = device.throttled()
            if throttled:
                self.throttled_batches += 1
            if not (self._retries > 0 and (growing or throttled)):
                self._latest.append(max(seconds / self.batch_calls, _RESOLUTION))
                return self._latest[-1]
            self._retries -= _SMALL_RETRY if growing and growth <= _SMALL_GROWTH else 1

    def notes(self) -> Iterator[str]:
        if self.throttled_batches:
            fate = "were dropped" if self._retries > 0 else "were too many to drop them all"
            count = self.throttled_batches
            yield f"the device was throttled: {count} batches at a low clock {fate}"
        if self._queue and not self._queue.hides_launches:
            yield asides.WITH_LAUNCHES
        elif self._queue and self._fastest_launch > max(2 * self._fastest, _NOTABLE_LAUNCH):
            launch = format_seconds(self._fastest_launch)
            yield f"the host takes {launch} to launch a call, which is more than the device needs"


def _lower_quartile_us(seconds: list[float]) -> float:
    return significant(sorted(seconds)[len(seconds) // 4] * 1e6, 4)
