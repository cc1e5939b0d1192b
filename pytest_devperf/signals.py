"""Ending in good order when this process is told to."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from types import FrameType

TERMINATING = [signal.SIGTERM]
if hasattr(signal, "SIGHUP"):
    TERMINATING.append(signal.SIGHUP)


def die_of(number: int) -> None:
    """For a fork of the user's, such as a pool's worker, which has inherited our handler."""
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


@contextlib.contextmanager
def termination_as_interrupt() -> Iterator[None]:
    """Inside, SIGTERM acts like Ctrl-C, so that child processes are ended and waited for."""
    if threading.current_thread() is not threading.main_thread():
        yield  # only the main thread can set a handler
        return
    owner = os.getpid()
    received = False

    def interrupt(number: int, frame: FrameType | None) -> None:
        nonlocal received
        if os.getpid() != owner:
            die_of(number)
        elif not received:  # another one must not break into the cleaning up
            received = True
            raise KeyboardInterrupt

    with contextlib.ExitStack() as stack:
        for number in TERMINATING:
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, interrupt)
                stack.callback(signal.signal, number, signal.SIG_DFL)
        yield
