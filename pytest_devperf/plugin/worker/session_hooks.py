"""Keeping a worker from repeating what the project's session hooks do to files.

The controller has run those hooks, and its session lasts until after the workers'. A second run of
one that moves a file aside would overwrite the original.
"""

import contextlib
import functools
import os
import signal
import tempfile
import threading
import warnings
from collections.abc import Callable, Collection, Generator
from pathlib import Path
from subprocess import CalledProcessError
from typing import Any, NoReturn

import pluggy
import pytest

from ...names import is_installed
from ...runner import landlock

_REHEARSAL_SECONDS = 30  # a hook may wait for a thread, which a fork doesn't have
_WAS_REFUSED = 2  # the exit code of a rehearsal

_Wrapping = Generator[None, object, object]
_Wrapper = Callable[..., _Wrapping]


class SessionHooks:
    """Wraps those of the project's conftests and plugins, where there is Landlock."""

    def __init__(self, config: pytest.Config, scratch: str, own: Collection[str]) -> None:
        """`own` are further folders that only this side has, such as the base's checkout."""
        self._config = config
        self._scratch = scratch
        self._own = [scratch, *own]
        self._has_left_one_out = False

    def guard(self) -> None:
        if landlock.version():
            for name in ("pytest_configure", "pytest_sessionstart"):
                self._wrap(name, self._start, self._start_around)
            for name in ("pytest_sessionfinish", "pytest_unconfigure"):
                self._wrap(name, self._end, self._end_around)

    def _wrap(self, name: str, plain: Callable[..., None], around: _Wrapper) -> None:
        for hook in getattr(self._config.hook, name).get_hookimpls():
            file = getattr(getattr(hook.function, "__code__", None), "co_filename", None)
            is_ours = str(hook.function.__module__).startswith("pytest_devperf.")
            if is_installed(file) or is_ours:
                continue
            is_around = hook.wrapper or hook.hookwrapper
            wrapped: Any = functools.partial(around if is_around else plain, hook.function)
            hook.function = functools.update_wrapper(wrapped, hook.function)

    def _start(self, hook: Callable[..., object], *arguments: object) -> None:
        if self._may_start(functools.partial(hook, *arguments)):
            hook(*arguments)

    def _start_around(self, hook: _Wrapper, *arguments: object) -> _Wrapping:
        if self._may_start(functools.partial(_run_through, hook, *arguments)):
            return (yield from hook(*arguments))
        return (yield)

    def _end_around(self, hook: _Wrapper, *arguments: object) -> _Wrapping:
        self._end(_run_through, hook, *arguments)
        return (yield)

    def _may_start(self, hook: Callable[[], object]) -> bool:
        """It may set this thread up, which can't be confined for a while. So it is rehearsed."""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of forking beside threads
            pid = os.fork()
        if not pid:
            self._rehearse(hook)
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)  # it may have started a server
        was_refused = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == _WAS_REFUSED
        self._has_left_one_out |= was_refused
        return not was_refused

    def _rehearse(self, hook: Callable[[], object]) -> NoReturn:
        code = 0
        try:
            os.setpgid(0, 0)
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(_REHEARSAL_SECONDS)
            tempfile.tempdir = tempfile.mkdtemp(dir=self._scratch)
            landlock.confine([tempfile.tempdir, _extensions_folder()], allow_adding=False)
            hook()
        except PermissionError as error:
            file = Path(os.fsdecode(error.filename or "/")).resolve()
            code = 0 if any(map(file.is_relative_to, self._own)) else _WAS_REFUSED
        except CalledProcessError:  # a command doesn't say why it failed
            code = _WAS_REFUSED
        finally:
            os._exit(code)

    def _end(self, hook: Callable[..., object], *arguments: object) -> None:
        """It runs on a thread of its own, which can change only what this process has made."""
        writable = list(self._own)
        temporary = Path(tempfile.gettempdir()).resolve()
        holds_the_project = self._config.rootpath.resolve().is_relative_to(temporary)
        if not (self._has_left_one_out or holds_the_project):
            writable.append(str(temporary))

        def run() -> None:
            with contextlib.suppress(BaseException):  # the controller's own run reports a fault
                landlock.confine(writable, allow_adding=False)
                hook(*arguments)

        thread = threading.Thread(target=run, name="devperf-session-hook", daemon=True)
        thread.start()
        thread.join()


def _run_through(hook: _Wrapper, *arguments: object) -> None:
    """Both halves of a hook that is written as a wrapper."""
    halves = hook(*arguments)
    next(halves)
    with contextlib.suppress(StopIteration):
        halves.send(pluggy.Result(None, None))


def _extensions_folder() -> str:
    """A hook that loads one of torch's extensions takes a lock there, and each process needs it."""
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return os.environ.get("TORCH_EXTENSIONS_DIR") or f"{caches}/torch_extensions"
