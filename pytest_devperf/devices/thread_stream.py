"""A stream on the CPU: a queue with a thread of its own."""

import functools
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

import torch

from ..clock import now
from .streams import Clock, Event, Mark, Stream, StreamFuture, StreamTimeout

T = TypeVar("T")

_POLL_SECONDS = 0.1  # between checks of whether the stream is closing


class _ThreadMark:
    def __init__(self) -> None:
        self.passed = threading.Event()
        self.time = 0.0

    def wait(self, seconds: float) -> bool:
        return self.passed.wait(seconds)

    def seconds_until(self, later: "_ThreadMark") -> float:
        return later.time - self.time


class ThreadStream(Stream):
    """Runs its queue in order on one thread, and ignores the priority.

    After a call raises, later ones are dropped until the error is seen, but events still fire.
    """

    def __init__(self, name: str, priority: int, timeout: float, clock: Clock) -> None:
        super().__init__(name, priority, timeout)
        self._clock = clock
        self._queue: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._progress = threading.Condition()
        self._unfinished = 0
        self._awaited: Event | None = None
        self._closing = False
        self._thread = threading.Thread(target=self._work, name=f"devperf-{name}", daemon=True)
        self._thread.start()

    def launch(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        future: Future[T] = StreamFuture()
        # These modes are per thread, so the launching thread's are copied to the call.
        inference = torch.is_inference_mode_enabled()
        grad = torch.is_grad_enabled()
        autocast = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else None
        threads = torch.get_num_threads()

        def call() -> T:
            if torch.get_num_threads() != threads:
                torch.set_num_threads(threads)
            with torch.inference_mode(inference), torch.set_grad_enabled(grad):
                if autocast is None:
                    return fn(*args, **kwargs)
                with torch.autocast("cpu", autocast):
                    return fn(*args, **kwargs)

        self._put(functools.partial(self._attempt, call, future))
        return future

    def add_callback(self, callback: Callable[[], object]) -> None:
        self.launch(callback)

    def wait_event(self, event: Event) -> None:
        mark = event._mark  # a later recording of the event doesn't count

        def wait() -> None:
            self._awaited = event
            deadline = now() + self._timeout
            try:
                while not (self._closing or _fired(event, mark)):
                    if now() > deadline:
                        raise event._late(self._timeout)
            finally:
                self._awaited = None

        self._put(functools.partial(self._attempt, wait, Future()))

    def query(self) -> bool:
        return not self._unfinished

    def synchronize(self, timeout: float | None = None) -> None:
        seconds = self._timeout if timeout is None else timeout
        with self._progress:
            done = self._progress.wait_for(self.query, seconds)
        self._raise_pending()
        if not done:
            event = self._awaited
            if event:
                raise event._late(seconds)
            raise StreamTimeout(f"stream {self.name!r} is still working after {seconds:g} s")

    def _mark(self) -> _ThreadMark:
        mark = _ThreadMark()

        def fire() -> None:
            mark.time = self._clock()
            mark.passed.set()

        self._put(fire)
        return mark

    def _rejoin_caller(self) -> None:
        self.synchronize()

    def _close(self) -> None:
        self._closing = True
        self._queue.put(None)
        self._thread.join(5)

    def _put(self, task: Callable[[], object]) -> None:
        with self._progress:
            self._unfinished += 1
        self._queue.put(task)

    def _attempt(self, call: Callable[[], T], future: Future[T]) -> None:
        try:
            if self._error:
                raise self._error
            future.set_result(call())
        except BaseException as error:
            self._error = error
            future.set_exception(error)

    def _work(self) -> None:
        while (task := self._queue.get()) and not self._closing:
            task()
            del task  # or its tensors would live until the next one comes
            with self._progress:
                self._unfinished -= 1
                self._progress.notify_all()


def _fired(event: Event, mark: Mark | None) -> bool:
    if mark is None and not event._recorded.wait(_POLL_SECONDS):
        return False
    return (mark or event._recorded_mark(0)).wait(_POLL_SECONDS)
