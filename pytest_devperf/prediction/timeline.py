"""Laying a trace out in time. The host runs ahead of the device until it waits.

Each stream does its work in order. Each process group has a stream of its own, as in NCCL.
"""

import collections
import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ..records.source import Line
from ..records.trace import Copy, Join, Launch, StreamEvent, TimedEvent, Trace, Transfer, Wait
from .constants import Model
from .host import host_time
from .kernels import kernel_time
from .links import copy_time, transfer_time
from .roofline import KernelTime

_PAGEABLE = "its memory isn't pinned"
# After about so much arithmetic, the clock has fallen to what the power allows.
_HEATING_US = 50_000


class _HostRun(NamedTuple):
    """The events that the host has worked through since it last waited."""

    after: "Span | None"
    first: int
    end: int


@dataclass(slots=True)
class Span:
    """A kernel, a copy or a collective."""

    event: Launch | Transfer
    time: KernelTime
    stream: Hashable
    start: float
    after: "Span | _HostRun"  # what it had to wait for last
    waiter: Line | None = None  # the first line that has waited for it

    @property
    def end(self) -> float:
        return self.start + self.time.us


class PathPart(NamedTuple):
    """A part of the critical path: the chain of work that decides the call's time."""

    event: TimedEvent
    us: float
    span: Span | None = None  # without one, it is the host's work


class Timeline:
    """That of one call which finds the GPU idle, and of those that follow it."""

    def __init__(self, trace: Trace, model: Model) -> None:
        self._events = trace.events
        self._host_times = list(map(host_time, trace.events))
        self._device_times = _device_times(trace, model)
        self._floor = model.constants.kernel_us
        self._contention = model.constants.contention
        self._running: list[Span] = []  # the collectives that a kernel may yet meet
        self._now = 0.0  # on the host
        self._place = 0  # how many events the host has worked through
        self._run = _HostRun(None, 0, 0)
        self._last: dict[Hashable, Span] = {}  # what each stream's next work must wait for
        self._marks: dict[int, Span | None] = {}
        self._spans: list[Span] = []
        self._idle: list[tuple[float, float]] = []
        self.host_us = sum(self._host_times)

        self._lay_out()
        self.spans = self._spans[:]
        self.host_waits = self._idle[:]
        self.host_end = self._now
        if len(self._last) > 1:  # in the first call the streams haven't yet held each other up
            self._lay_out()
        self.time_us, self.critical_path = self._next_call()

    def _lay_out(self) -> None:
        for index, event in enumerate(self._events):
            self._now += self._host_times[index]
            self._place += 1
            if isinstance(event, Launch | Transfer) and index in self._device_times:
                self._enqueue(event, self._device_times[index])
            elif isinstance(event, StreamEvent):
                self._marks[event.mark] = self._last.get(event.stream)
            elif isinstance(event, Join):
                self._join(event)
            elif isinstance(event, Wait):
                self._wait(self._awaited(event), event.site.line)

    def _enqueue(self, event: Launch | Transfer, time: KernelTime) -> None:
        stream = event.ranks if isinstance(event, Transfer) else event.stream
        last = _latest(self._last.get(stream), self._last.get(event.stream))
        if last and last.end > self._now:
            span = Span(event, time, stream, last.end, last)
        else:
            span = Span(event, time, stream, self._now, self._run._replace(end=self._place))
        self._last[stream] = span
        self._spans.append(span)
        if isinstance(event, Transfer):
            self._marks[event.mark] = span
            self._running.append(span)
        elif not isinstance(event, Copy):
            self._contend(span)
        elif event.is_blocking:
            self._wait(span, event.site.line)

    def _contend(self, kernel: Span) -> None:
        """A collective is a kernel too, so it slows those that run beside it."""
        self._running = [each for each in self._running if each.end > kernel.start]
        overlaps = (min(e.end, kernel.end) - max(e.start, kernel.start) for e in self._running)
        shared = min(sum(each for each in overlaps if each > 0), kernel.time.us)
        if shared:
            kernel.time = kernel.time._replace(us=kernel.time.us + shared * self._contention)

    def _join(self, join: Join) -> None:
        marked = self._marks.get(join.mark)
        if marked:
            marked.waiter = marked.waiter or join.site.line
            self._last[join.stream] = _latest(self._last.get(join.stream), marked) or marked

    def _awaited(self, wait: Wait) -> Span | None:
        if wait.mark:
            return self._marks.get(wait.mark)
        if wait.stream is None:
            return _latest(*self._last.values())
        return self._last.get(wait.stream)

    def _wait(self, span: Span | None, line: Line) -> None:
        if span and span.end > self._now:
            span.waiter = span.waiter or line
            self._idle.append((self._now, span.end))
            self._now = span.end
            self._run = _HostRun(span, self._place, self._place)

    def _next_call(self) -> tuple[float, list[PathPart]]:
        """It takes as long as it adds to the host, or to any stream."""
        start = self._now
        waits = len(self._idle)
        before = {stream: span.end for stream, span in self._last.items()}
        self._lay_out()
        time = self._now - start
        last: Span | _HostRun | None = self._run._replace(end=self._place)
        if len(self._idle) > waits:  # what the host does after its last wait may be hidden
            last = self._run.after
        # Streams that wait for each other add the same. The one that ends last shows why.
        for stream, span in sorted(self._last.items(), key=lambda each: -each[1].end):
            added = span.end - before.get(stream, span.end)
            if added > time * (1 + 1e-9):
                time = added
                last = span
        shared = self._busiest_resource()
        if sum(step.us for step in shared) > time:
            return sum(step.us for step in shared), shared
        return time, list(_lasting(time, self._steps_before(last)))

    def _busiest_resource(self) -> list[PathPart]:
        """Streams overlap, but they share the multiprocessors, and the link to the host."""
        users = collections.defaultdict(list)
        for span in self.spans:
            if isinstance(span.event, Copy):
                users["out" if span.event.is_to_host else "in"].append(span)
            elif isinstance(span.event, Launch):
                users["kernels"].append(span)
        steps = (
            [PathPart(span.event, max(span.time.us - self._floor, 0), span) for span in spans]
            for spans in users.values()
        )
        return max(steps, key=lambda own: sum(step.us for step in own), default=[])

    def _steps_before(self, last: Span | _HostRun | None) -> Iterator[PathPart]:
        while last is not None:
            if isinstance(last, Span):
                yield PathPart(last.event, last.time.us, last)
            else:
                for place in reversed(range(last.first, last.end)):
                    index = place % len(self._events)
                    event = self._events[index]
                    if isinstance(event, TimedEvent):
                        yield PathPart(event, self._host_times[index])
            last = last.after


def _latest(*spans: Span | None) -> Span | None:
    return max(filter(None, spans), key=lambda span: span.end, default=None)


def _lasting(time: float, steps: Iterator[PathPart]) -> Iterator[PathPart]:
    for step in steps:
        if time <= 1e-6:
            return
        yield step if step.us <= time else step._replace(us=time)
        time -= step.us


def _device_times(trace: Trace, model: Model) -> dict[int, KernelTime]:
    """By the place of each event that keeps a stream busy."""
    times = {}
    known: dict[Hashable, KernelTime] = {}  # a model's layers launch the same again and again
    for index, event in enumerate(trace.events):
        if isinstance(event, Transfer):
            times[index] = KernelTime(transfer_time(event, model), "link")
        elif isinstance(event, Copy):
            cliff = "" if event.is_pinned else _PAGEABLE
            times[index] = KernelTime(copy_time(event, model), "link", cliff)
        elif isinstance(event, Launch) and not (event.is_on_host or "c10d" in event.operator):
            key = event.work
            if key not in known:
                known[key] = kernel_time(event, model)
            times[index] = known[key]
    return _throttled(times, model)


def _throttled(times: dict[int, KernelTime], model: Model) -> dict[int, KernelTime]:
    computing = {index: time for index, time in times.items() if time.bound == "compute"}
    heat = 1 - math.exp(-sum(time.us for time in computing.values()) / _HEATING_US)
    slowing = 1 + heat * (1 / model.constants.sustained - 1)
    return times | {index: time._replace(us=time.us * slowing) for index, time in computing.items()}
