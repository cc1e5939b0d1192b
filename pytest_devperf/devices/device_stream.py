"""A stream on an accelerator: torch's own, behind our interface."""

import contextlib
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from .. import clock
from .streams import Event, Stream, StreamFuture, StreamTimeout
from .thread_stream import ThreadStream

T = TypeVar("T")

_SPIN_SECONDS = 0.01  # after this, polling sleeps


class _DeviceMark:
    def __init__(self, event: Any) -> None:
        self.event = event

    def wait(self, seconds: float) -> bool:
        start = clock.now()  # torch's own wait has no time-out
        while not self.event.query():
            waited = clock.now() - start
            if waited >= seconds:
                return False
            if waited > _SPIN_SECONDS:
                clock.sleep(_SPIN_SECONDS / 10)
        return True

    def seconds_until(self, later: "_DeviceMark") -> float:
        return float(self.event.elapsed_time(later.event)) / 1e3


class _HostMark:
    """For a device whose events can't be trusted: the host waits, and reads its own clock."""

    def __init__(self, module: Any) -> None:
        module.synchronize()
        self._time = clock.now()

    def wait(self, seconds: float) -> bool:
        return True

    def seconds_until(self, later: "_HostMark") -> float:
        return later._time - self._time


class DeviceStream(Stream):
    """Wraps a torch stream. A backend with a single queue, such as MPS, has none to wrap."""

    def __init__(
        self, name: str, priority: int, timeout: float, module: Any, index: int, events: bool
    ) -> None:
        super().__init__(name, priority, timeout)
        self._module = module
        self._index = index
        self._has_events = events
        native = getattr(module, "Stream", None)
        self._native = native(index, priority=priority) if native else None
        self._callbacks: ThreadStream | None = None

    def launch(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = StreamFuture()
        try:
            if self._error:
                raise self._error
            with self._current():
                future.set_result(fn(*args, **kwargs))
        except Exception as error:  # it surfaces at the next synchronize, as on the CPU
            self._error = error
            future.set_exception(error)
        return future

    def wait_event(self, event: Event) -> None:
        # torch treats an unrecorded event as fired, so first wait until it is recorded.
        mark = event._recorded_mark(self._timeout)
        if not isinstance(mark, _DeviceMark):  # from a CPU stream, or passed already
            event.synchronize()
        elif self._native is not None:
            self._native.wait_event(mark.event)

    def add_callback(self, callback: Callable[[], object]) -> None:
        if not self._callbacks:
            name = f"{self.name} callbacks"
            self._callbacks = ThreadStream(name, 0, self._timeout, clock.now)
        self._callbacks.wait_event(self.record_event())
        self._callbacks.launch(callback)

    def query(self) -> bool:
        done = self._mark().wait(0) if self._native is None else self._native.query()
        return bool(done) and (not self._callbacks or self._callbacks.query())

    def synchronize(self, timeout: float | None = None) -> None:
        seconds = self._timeout if timeout is None else timeout
        if not self._mark().wait(seconds):
            raise StreamTimeout(f"stream {self.name!r} is still working after {seconds:g} s")
        self._raise_pending()
        if self._callbacks:
            self._callbacks.synchronize(seconds)

    def _current(self) -> Any:
        native = self._native
        return contextlib.nullcontext() if native is None else self._module.stream(native)

    def _mark(self) -> _DeviceMark | _HostMark:
        if not self._has_events:
            return _HostMark(self._module)
        event = self._module.Event(enable_timing=True)
        with self._current():
            event.record()
        return _DeviceMark(event)

    def _follow_caller(self) -> None:
        if self._native is not None:
            self._native.wait_stream(self._module.current_stream(self._index))

    def _rejoin_caller(self) -> None:
        if self._native is not None:
            self._module.current_stream(self._index).wait_stream(self._native)
        self._raise_pending()

    def _close(self) -> None:
        if self._callbacks:
            self._callbacks._close()
