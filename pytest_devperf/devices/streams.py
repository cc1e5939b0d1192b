"""Streams and events: one interface for every backend."""

import abc
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
Clock = Callable[[], float]


class StreamTimeout(TimeoutError):
    """An event or a stream didn't get there in time."""


class StreamFuture(Future[T]):
    """The result of a call on one of our streams."""


class Mark(Protocol):
    """One point in one stream."""

    def wait(self, seconds: float) -> bool:
        """Whether the stream has passed it, after waiting at most so long."""

    def seconds_until(self, later: Any) -> float: ...


class Event:
    """Fires when a stream gets to the place where the event was last recorded."""

    def __init__(self, name: str, timeout: float) -> None:
        self.name = name
        self._timeout = timeout
        self._recorded = threading.Event()
        self._mark: Mark | None = None
        self._stream: Stream | None = None

    def query(self) -> bool:
        return self._mark is not None and self._mark.wait(0)

    def synchronize(self, timeout: float | None = None) -> None:
        """Wait until it fires, and raise what its stream has raised."""
        seconds = self._timeout if timeout is None else timeout
        if not self._recorded_mark(seconds).wait(seconds):
            raise self._late(seconds)
        assert self._stream
        self._stream._raise_pending()

    def elapsed_time(self, end: "Event") -> float:
        """The milliseconds from this event to `end`, as in torch. It waits for both."""
        self.synchronize()
        end.synchronize()
        assert self._mark
        return self._mark.seconds_until(end._mark) * 1e3

    def _recorded_mark(self, seconds: float) -> Mark:
        if not self._recorded.wait(seconds):
            raise self._late(seconds)
        assert self._mark
        return self._mark

    def _late(self, seconds: float) -> StreamTimeout:
        stream = self._stream
        cause = f"stream {stream.name!r} hasn't got to it" if stream else "it was never recorded"
        return StreamTimeout(f"event {self.name!r} didn't fire within {seconds:g} s: {cause}")

    def __repr__(self) -> str:
        return f"<Event {self.name!r}>"


class Stream(abc.ABC):
    """An ordered queue of work. As in torch, a lower priority number is more urgent."""

    def __init__(self, name: str, priority: int, timeout: float) -> None:
        self.name = name
        self.priority = priority
        self._timeout = timeout
        self._events = 0
        self._error: BaseException | None = None  # raised at the next synchronize

    @abc.abstractmethod
    def launch(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Queue a call. The future has its return value; its tensors are ready at a synchronize."""

    @abc.abstractmethod
    def wait_event(self, event: Event) -> None:
        """Hold back the work that is queued from now on, until the event has fired."""

    @abc.abstractmethod
    def add_callback(self, callback: Callable[[], object]) -> None:
        """Call this on another thread, once all that is queued so far is done."""

    @abc.abstractmethod
    def query(self) -> bool:
        """Whether all that was queued is done."""

    @abc.abstractmethod
    def synchronize(self, timeout: float | None = None) -> None:
        """Wait for all that was queued, and raise what it raised."""

    def record_event(self, event: Event | None = None) -> Event:
        self._events += 1
        event = event or Event(f"{self.name} #{self._events}", self._timeout)
        event._mark = self._mark()
        event._stream = self
        event._recorded.set()
        return event

    @abc.abstractmethod
    def _mark(self) -> Mark: ...

    def _raise_pending(self) -> None:
        error = self._error
        self._error = None
        if error:
            raise error

    def _follow_caller(self) -> None:  # noqa: B027 - only an accelerator has such work
        """Wait for the work that was started outside any of our streams."""

    @abc.abstractmethod
    def _rejoin_caller(self) -> None:
        """Make work outside our streams wait for this one."""

    @abc.abstractmethod
    def _close(self) -> None: ...

    def __repr__(self) -> str:
        return f"<Stream {self.name!r}>"


class StreamPool:
    """A device's streams. Each is made when its role or name is first used."""

    def __init__(self, make: Callable[[str, int, float], Stream]) -> None:
        self._make = make
        self._streams: dict[str, Stream] = {}
        self._lock = threading.Lock()
        self.timeout = 120.0

    def __getitem__(self, name: str) -> Stream:
        return self._streams.get(name) or self.get(name)

    def get(self, name: str, priority: int | None = None) -> Stream:
        with self._lock:
            if name not in self._streams:
                self._streams[name] = self._make(name, priority or 0, self.timeout)
            stream = self._streams[name]
        if priority not in (None, stream.priority):
            raise ValueError(f"stream {name!r} has priority {stream.priority}; pick another name")
        return stream

    def __iter__(self) -> Iterator[Stream]:
        return iter(list(self._streams.values()))

    def event(self, name: str = "unnamed") -> Event:
        """An event that isn't recorded yet."""
        return Event(name, self.timeout)

    def synchronize(self) -> None:
        self._for_each(lambda stream: stream.synchronize())

    def _fork(self) -> None:
        for stream in self:
            stream._follow_caller()

    def _join(self) -> None:
        if self._streams:  # this runs inside the timed region
            self._for_each(lambda stream: stream._rejoin_caller())

    def _raise_pending(self) -> None:
        self._for_each(lambda stream: stream._raise_pending())

    def _for_each(self, wait: Callable[[Stream], None]) -> None:
        """Every stream is drained, so that none keeps an error for a later test."""
        errors = []
        for stream in self:
            try:
                wait(stream)
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def _close(self) -> None:
        for stream in self:
            stream._close()
        self._streams.clear()
