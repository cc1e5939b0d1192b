"""What happens on the virtual GPU that torch's dispatcher doesn't show."""

import contextlib
from collections.abc import Iterator

from ..triton_launches import Launch


class Listener:
    """Each event is ignored, unless a subclass says otherwise."""

    def waited(self, operator: str) -> None:
        """The host would have waited for the device."""

    def read_made_up(self) -> None:
        """The host has learnt something about made-up values."""

    def launched(self, launch: Launch) -> None:
        """A Triton kernel was launched."""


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


def report_made_up_read() -> None:
    for listener in listeners:
        listener.read_made_up()


def report_launch(launch: Launch) -> None:
    for listener in listeners:
        listener.launched(launch)
