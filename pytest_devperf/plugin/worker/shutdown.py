"""Ending a worker early, without skipping the teardown of its fixtures."""

import contextlib
import os
import signal
import sys
import threading
from types import FrameType
from typing import NoReturn

import pytest

from ... import clock
from ...compat import pytest_internals
from ...signals import TERMINATING, die_of

_GRACE_SECONDS = 2.0  # for a worker to notice an interruption by itself


class Shutdown:
    """Interrupts the worker once, and never in the middle of a teardown."""

    def __init__(self) -> None:
        self.patience = 120.0  # how long the teardown may take, in seconds
        self._pid = os.getpid()
        self._session: pytest.Session | None = None
        self._orphaned = False
        self._interrupted = threading.Lock()  # whoever takes it causes the teardown
        self._noticed = threading.Event()  # by the main thread
        self._torn_down = threading.Event()
        for number in (signal.SIGINT, *TERMINATING):
            signal.signal(number, self._on_signal)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session

    @pytest.hookimpl(tryfirst=True)
    def pytest_unconfigure(self) -> None:
        self._torn_down.set()

    def interrupt(self) -> NoReturn:
        """For the main thread. pytest then tears everything down, as after Ctrl-C."""
        self._interrupted.acquire(blocking=False)
        self._noticed.set()
        raise KeyboardInterrupt

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if os.getpid() != self._pid:
            die_of(number)
        self._noticed.set()
        if not (self._interrupted.locked() or pytest_internals.is_tearing_down(frame)):
            self.interrupt()

    def controller_left(self) -> None:
        """For another thread. The controller has ended, or has closed the connection."""
        self._orphaned = True
        main = threading.main_thread().ident or 0
        if hasattr(signal, "pthread_kill"):
            signal.pthread_kill(main, signal.SIGINT)
        is_stuck = not self._noticed.wait(_GRACE_SECONDS)
        is_in_teardown = pytest_internals.is_tearing_down(sys._current_frames().get(main))
        if is_stuck and not is_in_teardown and self._interrupted.acquire(blocking=False):
            # Native code, such as a collective that hangs, takes no notice of a signal.
            threading.Thread(target=self._tear_down_and_exit, daemon=True).start()
        self._torn_down.wait(self.patience)
        clock.sleep(_GRACE_SECONDS)
        self.exit(1)

    def _tear_down_and_exit(self) -> None:
        try:
            if self._session:
                pytest_internals.tear_down_fixtures(self._session)
        finally:
            self.exit(1)

    def exit(self, code: int) -> NoReturn:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError, ValueError):
                stream.flush()
        # With no controller, nobody else would end the processes that the tests have started.
        if self._orphaned and hasattr(os, "killpg") and os.getpgrp() == os.getpid():
            os.killpg(0, signal.SIGKILL)
        os._exit(code)  # unloading torch takes half a second
