"""What happens on the virtual GPU that torch's dispatcher doesn't show."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torch import Tensor

from ..compat.torch_operators import OperatorCall, modes_suspended
from ..compat.triton_launches import TritonLaunch


class Recorded(NamedTuple):
    """An event is recorded on a stream."""

    mark: int


class Awaited(NamedTuple):
    """A stream waits for an event."""

    mark: int


class Finished(NamedTuple):
    """A stream waits for the collective that has these results."""

    results: list[Tensor]


Order = Recorded | Awaited | Finished


class Captured(NamedTuple):
    stream: int | None  # None for the one on which the graph is launched
    work: OperatorCall | TritonLaunch | Order


class Listener:
    """Each event is ignored, unless a subclass says otherwise."""

    def waited(self, operator: str, stream: int | None = None, mark: int = 0) -> None:
        """The host would have waited for the device, or for one stream or event."""

    def ordered(self, stream: int, order: Order) -> None:
        """Work on two streams was put in order."""

    def replaying(self) -> contextlib.AbstractContextManager[None]:
        """What runs inside stands for a graph's replay."""
        return contextlib.nullcontext()

    def read_made_up(self, is_guessed: bool) -> None:
        """The host has learnt something about made-up values, which are typical or guessed."""

    def guessed_size(self) -> None:
        """A tensor's size follows from guessed values, and may be less than the real one."""

    def launched(self, launch: TritonLaunch) -> None:
        """A Triton kernel was launched."""

    def replayed(self, captured: Sequence[Captured], pool: int) -> None:
        """A graph was replayed, whose memory is in this pool."""

    def ran_inside(self, call: OperatorCall) -> None:
        """A kernel has run another operator, such as a copy of its input."""


listeners: list[Listener] = []


@contextlib.contextmanager
def listening(listener: Listener) -> Iterator[None]:
    listeners.append(listener)
    try:
        yield
    finally:
        listeners.remove(listener)


def report_wait(operator: str, stream: int | None = None, mark: int = 0) -> None:
    for listener in listeners:
        listener.waited(operator, stream, mark)


def report_order(stream: int, order: Order) -> None:
    for listener in listeners:
        listener.ordered(stream, order)


@contextlib.contextmanager
def as_a_replay() -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for listener in listeners:
            stack.enter_context(listener.replaying())
        yield


@contextlib.contextmanager
def unheard() -> Iterator[None]:
    """For work of our own, which a GPU wouldn't do."""
    own = listeners[:]
    listeners.clear()
    try:
        with modes_suspended():
            yield
    finally:
        listeners[:] = own


def report_made_up_read(is_guessed: bool) -> None:
    for listener in listeners:
        listener.read_made_up(is_guessed)


def report_guessed_size() -> None:
    for listener in listeners:
        listener.guessed_size()


def report_launch(launch: TritonLaunch) -> None:
    for listener in listeners:
        listener.launched(launch)


def report_replay(captured: Sequence[Captured], pool: int) -> None:
    for listener in listeners:
        listener.replayed(captured, pool)


def report_inner_call(call: OperatorCall) -> None:
    for listener in listeners:
        listener.ran_inside(call)
