"""Keeping a worker from repeating what the project's session hooks do to files.

The controller has run those hooks, and its session lasts until after the workers'. A second run of
one that moves a file aside would overwrite the original.
"""

import contextlib
import functools
import os
import signal
import tempfile
import warnings
from collections.abc import Callable, Collection
from pathlib import Path
from subprocess import CalledProcessError
from typing import Any, NoReturn

import pytest

from ...files import landlock
from ...names import is_installed

_STARTING = "pytest_configure", "pytest_sessionstart"
_ENDING = "pytest_sessionfinish", "pytest_unconfigure"
_RAISED = 1  # exit codes of a rehearsal
_WAS_REFUSED = 2


def guard_session_hooks(config: pytest.Config, scratch: str, own: Collection[str]) -> None:
    """Each is rehearsed in a fork that can't change the user's files, and left out if it tries.

    `own` are the folders that only this side has, such as the base's checkout.
    """
    if not landlock.version():
        return
    for name in (*_STARTING, *_ENDING):
        for hook in getattr(config.hook, name).get_hookimpls():
            file = getattr(getattr(hook.function, "__code__", None), "co_filename", None)
            is_ours = hook.function.__module__.startswith("pytest_devperf.")
            if not (is_installed(file) or is_ours or hook.wrapper or hook.hookwrapper):
                # An ending may fail for want of what its start would have done.
                left_out = (_WAS_REFUSED, _RAISED) if name in _ENDING else (_WAS_REFUSED,)
                guarded: Any = functools.partial(_guarded, hook.function, scratch, own, left_out)
                hook.function = functools.update_wrapper(guarded, hook.function)


def _guarded(
    hook: Callable[..., object],
    scratch: str,
    own: Collection[str],
    left_out: Collection[int],
    *arguments: object,
) -> object:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of forking beside threads, whose locks it doesn't use
        pid = os.fork()
    if not pid:
        _rehearse(functools.partial(hook, *arguments), scratch, own)
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGKILL)  # it may have started a server
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    return None if code in left_out else hook(*arguments)


def _rehearse(hook: Callable[[], object], scratch: str, own: Collection[str]) -> NoReturn:
    code = _RAISED
    try:
        os.setpgid(0, 0)
        tempfile.tempdir = tempfile.mkdtemp(dir=scratch)
        landlock.confine([tempfile.tempdir, _extensions_folder()], allow_adding=False)
        hook()
        code = 0
    except PermissionError as error:
        file = Path(os.fsdecode(error.filename or "/")).resolve()
        code = 0 if any(map(file.is_relative_to, own)) else _WAS_REFUSED
    except CalledProcessError:  # a command doesn't say why it failed
        code = _WAS_REFUSED
    finally:
        os._exit(code)


def _extensions_folder() -> str:
    """A hook that loads one of torch's extensions takes a lock there, and each process needs it."""
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return os.environ.get("TORCH_EXTENSIONS_DIR") or f"{caches}/torch_extensions"
