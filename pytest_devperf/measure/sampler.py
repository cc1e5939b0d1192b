"""The sampling loop."""

import itertools
import statistics

from ..core.measurement import Block, trimmed_mean
from ..core.units import significant
from ..devices.protocol import Device
from .rotation import Rotation
from .state import collector_paused

# Short enough that most batches escape preemption, and long enough to dwarf the timer's cost.
_CPU_BATCH_SECONDS = 200e-6
_ACCELERATOR_BATCH_SECONDS = 1e-3
_MAX_BATCH_CALLS = 2000
_SAMPLE_SECONDS = 3e-3
_BLOCK_SECONDS, _BLOCK_SAMPLES = 0.03, 5
_WARM_UP_SECONDS, _WARM_UP_CALLS = 0.02, 12
_GROWTH_RETRIES = 40
_SECONDS_PER_FRESH_BYTE = 1e-9
_RESOLUTION = 1e-10  # a timer may read zero, which has no logarithm


class Sampler:
    """Times batches of calls. A sample is the median of the batches of a few milliseconds."""

    def __init__(self, rotation: Rotation, device: Device) -> None:
        self._rotation, self._device = rotation, device
        self.batch_calls = 1
        self._steps = itertools.count()
        self._retries = _GROWTH_RETRIES

    def warm_up(self) -> float:
        """Settle caches and the allocator, choose the batch size, and estimate one call's time."""
        cpu = self._device.device.type == "cpu"
        target = _CPU_BATCH_SECONDS if cpu else _ACCELERATOR_BATCH_SECONDS
        longest = min(self._rotation.longest_batch, _MAX_BATCH_CALLS)
        deadline = self._device.now() + _WARM_UP_SECONDS
        fastest = float("inf")
        with collector_paused():
            for _ in range(_WARM_UP_CALLS):
                fastest = min(fastest, self._batch())
                # A power of two, so that processes mostly agree on it.
                while self.batch_calls * fastest < target / 1.5 and self.batch_calls * 2 <= longest:
                    self.batch_calls *= 2
                if self._device.now() >= deadline:
                    break
        return fastest

    def block(self) -> Block:
        """A few samples, each followed by the probes."""
        device = self._device
        device.relocate(next(self._steps))
        start = device.now()
        samples: list[float] = []
        probes: list[dict[str, float]] = []
        with collector_paused():
            while len(samples) < _BLOCK_SAMPLES and device.now() - start < _BLOCK_SECONDS:
                samples.append(self._sample())
                probes.append(device.probe())
            while len(probes) < 3:  # a slow case leaves room for few samples
                probes.append(device.probe())
        levels = {
            name: trimmed_mean([max(p[name], _RESOLUTION) for p in probes]) for name in probes[0]
        }
        return Block(
            tuple(map(significant, samples)),
            {name: significant(level, 4) for name, level in levels.items()},
            significant(device.now() - start, 3),
        )

    def turn(self, core: int) -> float:
        """One sample, after another process has had the core and its caches."""
        self._device.relocate(core)
        with collector_paused():
            first = self._batch()
            # Cold code is nothing beside a slow call, and a second one would double the wait.
            return significant(first if first > _BLOCK_SECONDS else self._sample())

    def _sample(self) -> float:
        deadline = self._device.now() + _SAMPLE_SECONDS
        batches = [self._batch()]
        while self._device.now() < deadline and len(batches) < 100:
            batches.append(self._batch())
        return statistics.median(batches)

    def _batch(self) -> float:
        while True:
            work = self._rotation.batch(self.batch_calls)
            pool = self._device.pool_size()
            seconds = self._device.time(work)
            # A growing pool soon settles, unless the callable leaks. In a slow call it is nothing.
            growth = self._device.pool_size() - pool
            if growth * _SECONDS_PER_FRESH_BYTE < seconds / 20 or not self._retries:
                break
            self._retries -= 1
        return max(seconds / self.batch_calls, _RESOLUTION)
