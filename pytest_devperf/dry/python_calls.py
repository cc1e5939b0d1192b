"""Following a call's Python: how many functions it calls, and in which module and line it is."""

import collections
import contextlib
import functools
import os
import sys
import sysconfig
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import Any, Protocol

from torch.nn import Module

from ..calls.frames import is_ours, is_users
from ..compat.torch_internals import MODULE_CALL, compile_wrappers, never_compile
from ..compat.torch_operators import (
    OPERATOR_LOOKUPS,
    is_generated,
    is_subclass_constructor,
    modes_suspended,
)
from . import sync_model
from .tally import Where

# How often these loop depends on when another thread gets done.
_WAITING = tuple(
    os.path.join(sysconfig.get_path("stdlib"), name)  # noqa: PTH118
    for name in ("threading", "queue", "selectors", "concurrent", "asyncio", "multiprocessing")
)


class Listener(Protocol):
    """What the counter must know of compiled code, which the dispatcher doesn't show."""

    def enter_compiled(self) -> None: ...

    def leave_compiled(self) -> None: ...

    def enter_generated(self, space: dict[str, Any]) -> None: ...

    def call_in_compiled(self, builtin: Any) -> None: ...


class Follower:
    """Counts the calls of Python and builtin functions, other than the plugin's own."""

    def __init__(self, listener: Listener) -> None:
        self.calls: dict[Where, int] = collections.defaultdict(int)
        self.modules: dict[int, Module] = {}
        self.paused = False
        self._listener = listener
        self._frames: list[tuple[FrameType, int, FrameType | None]] = []  # module, user's frame
        self._compiled: FrameType | None = None  # the outermost wrapper that is running
        self._suspended: list[contextlib.AbstractContextManager[object]] = []
        self._skipped: FrameType | None = None  # nothing counts until it returns

    @property
    def where(self) -> Where:
        if not self._frames:
            return 0, "", 0
        _, module, frame = self._frames[-1]
        return (module, frame.f_code.co_filename, frame.f_lineno) if frame else (module, "", 0)

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        before = sys.getprofile()
        if before is not None and not callable(before):
            raise RuntimeError("another profiler is running")
        self._wrappers = compile_wrappers()
        sys.setprofile(never_compile(self._note))
        try:
            yield
        finally:
            sys.setprofile(before)

    def _note(self, frame: FrameType, event: str, argument: Any) -> None:
        if self.paused:
            return
        if self._skipped:
            if event == "return" and frame is self._skipped:
                self._skipped = None
        elif event == "return":
            self._leave(frame)
        elif (
            self._suspended
            and event in ("c_return", "c_exception")
            and is_subclass_constructor(argument)
        ):
            self._suspended.pop().__exit__(None, None, None)
        elif event == "call" and _is_watching(frame.f_code):
            self._skipped = frame
        elif event in ("call", "c_call") and _is_counted(frame.f_code.co_filename):
            self.calls[self.where] += 1
            if event == "call":
                self._enter(frame)
            elif is_subclass_constructor(argument):
                self._suspended.append(modes_suspended())
                self._suspended[-1].__enter__()
            elif self._compiled:
                self._listener.call_in_compiled(argument)

    def _enter(self, frame: FrameType) -> None:
        code = frame.f_code
        _, module, user = self._frames[-1] if self._frames else (frame, 0, None)
        if code is MODULE_CALL:
            own = frame.f_locals["self"]
            self.modules[id(own)] = own
            self._frames.append((frame, id(own), user))
        elif is_generated(frame.f_globals):
            self._listener.enter_generated(frame.f_globals)
        elif is_users(code.co_filename):
            self._frames.append((frame, module, frame))
        elif not self._compiled and id(code) in self._wrappers:
            self._compiled = frame
            self._listener.enter_compiled()

    def _leave(self, frame: FrameType) -> None:
        if self._frames and self._frames[-1][0] is frame:
            self._frames.pop()
        elif frame is self._compiled:
            self._compiled = None
            self._listener.leave_compiled()


def _is_watching(code: CodeType) -> bool:
    """Whether it runs only because the call is watched."""
    return code.co_filename == sync_model.__file__ or id(code) in OPERATOR_LOOKUPS


@functools.cache
def _is_counted(file: str) -> bool:
    return not (is_ours(file) or file.startswith(_WAITING))
