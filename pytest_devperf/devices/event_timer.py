"""Timing an accelerator's work with its own events."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from ..torch_compat import spin_kernel
from .streams import StreamPool

_SYNCHRONIZE_SECONDS = 1e-3  # even an idle device can take a good part of this to answer
_CALIBRATION_CYCLES = 1 << 21


@dataclass(frozen=True)
class Timing:
    seconds: float
    launch_seconds: float  # the host's
    queued: bool  # all of it was launched before the device began


class EventTimer:
    def __init__(
        self, module: Any, index: int, streams: StreamPool, clock: Callable[[], float]
    ) -> None:
        self._module, self._index, self._streams, self._clock = module, index, streams, clock
        self._spin = spin_kernel(module)

    def time(self, work: Callable[[], object], lead: float = 0) -> Timing:
        """For `lead` seconds the device spins first, so that the launches get ahead of it."""
        start, end = (self._module.Event(enable_timing=True) for _ in range(2))
        cycles = int(lead * self._spin_rate) if lead else 0
        began = self._clock()
        with self._side_streams_joined(start):
            if cycles:
                self._spin(cycles)
            start.record()
            work()
        end.record()
        launch_seconds, queued = self._clock() - began, bool(cycles) and not start.query()
        end.synchronize()
        # Work on a stream that we didn't see escapes the events, and shows as a longer wait.
        ended = self._clock()
        self._module.synchronize()
        idle, seconds = self._clock(), float(start.elapsed_time(end)) / 1e3
        if idle - ended > _SYNCHRONIZE_SECONDS + launch_seconds / 2:
            seconds = max(seconds, idle - began)
        return Timing(seconds, launch_seconds, queued)

    @functools.cached_property
    def _spin_rate(self) -> float:
        """The spin kernel's cycles in a second. They are not the core's on every device."""
        spin = functools.partial(self._spin, _CALIBRATION_CYCLES)
        return _CALIBRATION_CYCLES / min(self.time(spin).seconds for _ in range(2))

    @contextlib.contextmanager
    def _side_streams_joined(self, start: Any) -> Iterator[None]:
        """A stream that the work switches to runs between the two events, and not in the lead."""
        module = self._module
        if not hasattr(module, "set_stream"):
            self._streams._fork()
            yield
            self._streams._join()
            return
        switch, streams = module.set_stream, [module.current_stream(self._index)]

        def watched(stream: Any) -> None:
            if stream is not None and stream not in streams:
                stream.wait_event(start)
                streams.append(stream)
            switch(stream)

        module.set_stream = watched
        try:
            yield
        finally:
            module.set_stream = switch
        for stream in streams[1:]:
            streams[0].wait_stream(stream)
        self._streams._raise_pending()
