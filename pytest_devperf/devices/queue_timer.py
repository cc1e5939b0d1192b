"""Timing work from a full queue, so that the host's launching and its jitter stay out."""

import math
from collections.abc import Callable

from .event_timer import Timing

_FIRST_LEAD, _LEAST_LEAD, _LONGEST_LEAD = 1e-3, 100e-6, 0.1
_ATTEMPTS = 6  # the first calls may compile, or capture a graph of their own
_NEGLIGIBLE = 0.01


class QueueTimer:
    """For one case. It learns how far ahead of the device that case's launches must start."""

    def __init__(
        self,
        time: Callable[[Callable[[], object], float], Timing],
        probe: Callable[[], dict[str, float]],
    ) -> None:
        self._time, self.probe = time, probe
        self._lead, self._misses, self._ever_queued = _FIRST_LEAD, 0, False
        self.launch_seconds = math.inf  # of the last work

    @property
    def hides_launches(self) -> bool:
        """It can't if the work waits for the device, or is more than the queue holds."""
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
            self._misses, self._ever_queued = 0, True
            return timing.seconds
        self._misses += 2 if needed == _LONGEST_LEAD else 1  # slow calls get fewer
        if self._misses < _ATTEMPTS:
            self._lead = needed
            return None
        self._lead, self._misses = _FIRST_LEAD if self._ever_queued else 0, 0
        return timing.seconds
