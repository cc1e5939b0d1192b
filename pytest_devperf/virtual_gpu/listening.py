"""What happens on the virtual GPU that torch's dispatcher doesn't show."""

import contextlib
from collections.abc import Iterator, Sequence

from ..compat.torch_operators import OperatorCall
from ..compat.triton_launches import TritonLaunch


class Listener:
    """Each event is ignored, unless a subclass says otherwise."""

    def waited(self, operator: str) -> None:
        """The host would have waited for the device."""

    def read_made_up(self, is_guessed: bool) -> None:
        """The host has learnt something about made-up values, which are typical or guessed."""

    def guessed_size(self) -> None:
        """A tensor's size follows from guessed values, and may be less than the real one."""

    def launched(self, launch: TritonLaunch) -> None:
        """A Triton kernel was launched."""

    def replayed(self, captured: Sequence[OperatorCall | TritonLaunch], pool: int) -> None:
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


def report_wait(operator: str) -> None:
    for listener in listeners:
        listener.waited(operator)


def report_made_up_read(is_guessed: bool) -> None:
    for listener in listeners:
        listener.read_made_up(is_guessed)


def report_guessed_size() -> None:
    for listener in listeners:
        listener.guessed_size()


def report_launch(launch: TritonLaunch) -> None:
    for listener in listeners:
        listener.launched(launch)


def report_replay(captured: Sequence[OperatorCall | TritonLaunch], pool: int) -> None:
    for listener in listeners:
        listener.replayed(captured, pool)


def report_inner_call(call: OperatorCall) -> None:
    for listener in listeners:
        listener.ran_inside(call)
