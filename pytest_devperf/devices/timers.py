"""Timing an accelerator's work: with its own events if it can, and without the launching."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ..compat.torch_internals import spin_kernel
from .side_streams import SideStreams
from .streams import Clock, StreamPool

_SYNCHRONIZE_SECONDS = 1e-3  # even an idle device can take a good part of this to answer
_CALIBRATION_CYCLES = 1 << 21  # about a millisecond, which dwarfs the events' resolution
_FIRST_LEAD = 1e-3  # enough to launch most batches
_LEAST_LEAD = 100e-6  # a launch itself varies by so much
_LONGEST_LEAD = 0.1  # a call that needs more waits for the device
_ATTEMPTS = 6  # the first calls may compile, or capture a graph of their own
_NEGLIGIBLE = 0.01  # a share that changes no verdict


class TimedBatch(NamedTuple):
    """One timed batch."""

    seconds: float
    launch_seconds: float  # the host's time to launch it
    queued: bool  # all of it was launched before the device began


class HostTimer:
    """Times work from one wait for the device to the next, so its launches count too."""

    def __init__(self, module: Any, streams: StreamPool, clock: Clock) -> None:
        self._module = module
        self._streams = streams
        self._clock = clock

    def time(self, work: Callable[[], object], lead: float = 0) -> TimedBatch:
        self._module.synchronize()
        began = self._clock()
        work()
        launched = self._clock()
        self._module.synchronize()
        seconds = self._clock() - began
        self._streams._raise_pending()
        return TimedBatch(seconds, launched - began, queued=False)


class EventTimer:
    """Times work between two device events, including the other streams that it uses."""

    def __init__(self, module: Any, streams: SideStreams, clock: Clock) -> None:
        self._module = module
        self._streams = streams
        self._clock = clock
        self._spin = spin_kernel(module)

    def time(self, work: Callable[[], object], lead: float = 0) -> TimedBatch:
        """For `lead` seconds the device spins first, so that the launches get ahead of it."""
        start, end = (self._module.Event(enable_timing=True) for _ in range(2))
        cycles = int(lead * self._spin_rate) if lead else 0

        def record_start() -> None:
            if cycles:
                self._spin(cycles)
            start.record()

        began = self._clock()
        with self._streams.joined(start, end, record_start):
            work()
        launch_seconds = self._clock() - began
        queued = bool(cycles) and not start.query()
        end.synchronize()
        # Work on a stream that we didn't see escapes the events, and shows as a longer wait.
        ended = self._clock()
        self._module.synchronize()
        idle = self._clock()
        seconds = float(start.elapsed_time(end)) / 1e3
        if idle - ended > _SYNCHRONIZE_SECONDS + launch_seconds / 2:
            seconds = max(seconds, idle - began)
        return TimedBatch(seconds, launch_seconds, queued)

    @functools.cached_property
    def _spin_rate(self) -> float:
        """The spin kernel's cycles in a second. On some devices this is not the clock rate."""
        spin = functools.partial(self._spin, _CALIBRATION_CYCLES)
        return _CALIBRATION_CYCLES / min(self.time(spin).seconds for _ in range(2))


class QueueTimer:
    """Holds the device back until a batch is launched, and learns the lead that a case needs."""

    def __init__(
        self, time: Callable[..., TimedBatch], probe: Callable[[], dict[str, float]]
    ) -> None:
        self._time = time
        self.probe = probe
        self._lead = _FIRST_LEAD
        self._misses = 0
        self._ever_queued = False
        self.launch_seconds = math.inf  # of the last work

    @property
    def hides_launches(self) -> bool:
        """False if the work waits for the device, or is more than the queue holds."""
        return self._lead > 0

    def time(self, work: Callable[[], object]) -> float | None:
        """None if the device caught up with the launches. The next lead is then longer."""
        timing = self._time(work, self._lead)
        self.launch_seconds = timing.launch_seconds
        if not self.hides_launches:
            return timing.seconds
        needed = min(max(2 * timing.launch_seconds, _LEAST_LEAD), _LONGEST_LEAD)
        if timing.queued or timing.launch_seconds < _NEGLIGIBLE * timing.seconds:
            self._lead = max(needed, 0.9 * self._lead)
            self._misses = 0
            self._ever_queued = True
            return timing.seconds
        self._misses += 2 if needed == _LONGEST_LEAD else 1  # slow calls get fewer attempts
        if self._misses < _ATTEMPTS:
            self._lead = needed
            return None
        self._lead = _FIRST_LEAD if self._ever_queued else 0
        self._misses = 0
        return timing.seconds
