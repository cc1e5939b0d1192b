"""Following a call's Python: how many functions it calls, and in which module and line it is."""

import contextlib
import functools
import os
import sys
import sysconfig
import traceback
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, NamedTuple, Protocol, TypeVar

from torch.nn import Module

from .. import virtual_gpu
from ..calls.frames import (
    can_profile,
    is_ours,
    is_projects,
    is_users,
    line_of,
    nearest_frame,
    profiling,
)
from ..compat import torch_internals, triton_launches
from ..compat.torch_internals import BACKWARD_PASS, MODULE_CALL, compile_wrappers
from ..compat.torch_operators import (
    COMPILER_RUNTIME,
    OPERATOR_LOOKUPS,
    is_compilers_piece,
    is_generated,
    is_subclass_constructor,
    modes_suspended,
    operator_called_by,
    sources_of,
)
from ..names import file_of
from ..records.source import Line
from ..records.trace import CallSite, HostWork, TraceEvent
from . import allocations, pauses, steps, waits

F = TypeVar("F", bound=Callable[..., Any])

# How often these loop depends on when another thread gets done.
_WAITING = tuple(
    os.path.join(sysconfig.get_path("stdlib"), name)  # noqa: PTH118
    for name in ("threading", "queue", "selectors", "concurrent", "asyncio", "multiprocessing")
)
_WATCHERS = allocations, pauses, steps, waits, triton_launches
_WATCHING = (*(str(each.__file__) for each in _WATCHERS), virtual_gpu.FOLDER)

_uncounted = set(OPERATOR_LOOKUPS)  # the ids of code objects


def uncounted(function: F) -> F:
    """For one of ours that a counted call may reach. Nothing counts until it returns."""
    _uncounted.add(id(function.__code__))
    return function


class PythonListener(Protocol):
    """What the counter must know, and the dispatcher doesn't show."""

    def enter_users_code(self) -> None: ...

    def leave_backward(self) -> None: ...

    def enter_compiled(self) -> None: ...

    def leave_compiled(self) -> None: ...

    def enter_generated(self, space: dict[str, Any]) -> None: ...

    def call_builtin(self, builtin: Any, is_compiled: bool) -> None: ...


class _Scope(NamedTuple):
    """What holds from the start of a frame until it returns."""

    frame: FrameType | None = None
    module: int = 0  # its id
    user: FrameType | None = None  # the innermost frame of the project or of a library
    own: FrameType | None = None  # the innermost of the project
    files: tuple[str, ...] = ()  # of those two
    is_backward: bool = False  # only torch's own code has run since a backward pass began
    is_muted: bool = False  # in the compiler's wrappers, which differ with the state of its cache
    generated: FrameType | None = None  # that of the code which Inductor has written


class PythonCounter:
    """Counts the calls of Python and builtin functions, other than the plugin's own."""

    def __init__(self, listener: PythonListener, events: list[TraceEvent]) -> None:
        self._events = events
        self.modules: dict[int, Module] = {}
        self.paused = False
        self._listener = listener
        test = nearest_frame(is_projects)
        self._scopes = [_Scope(user=test, own=test)]
        self._sites: dict[tuple[object, ...], CallSite] = {}
        self._forward: dict[int, CallSite] = {}  # by the number of the backward node that it made
        self._source_of = functools.cache(_source_of)
        self._wrappers = compile_wrappers()
        self._compiled: FrameType | None = None  # the outermost wrapper that is running
        self._skipped: FrameType | None = None  # nothing counts until it returns
        self._caller: FrameType | None = None  # of the operator's function that is running
        self._called = ""
        self._suspension = contextlib.ExitStack()  # of the mode, while a subclass is made

    @property
    def site(self) -> CallSite:
        scope = self._scopes[-1]
        own = scope.own
        user = scope.user
        # This runs for each Python call, and most come from a few lines.
        key = (scope.module, own and own.f_lineno, user and user.f_lineno, scope.files)
        site = self._sites.get(key)
        if site is None:
            site = CallSite(scope.module, line_of(own, user))
            self._sites[key] = site
        return site

    def operators_site(self) -> CallSite:
        """A backward operator's is that of its forward one, which is the line to change."""
        site = self.site
        scope = self._scopes[-1]
        generated = scope.generated
        source = generated and self._source_of(generated.f_code.co_filename, generated.f_lineno)
        if source:
            return CallSite(scope.module, source)
        if scope.is_backward:
            return self._forward.get(torch_internals.running_backward_node(), site)  # type: ignore[arg-type]
        self._forward.setdefault(torch_internals.newest_backward_node(), site)
        return site

    def join_running_frames(self, caller: FrameType) -> None:
        """Those below `caller`, which began before the counter did."""
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        for frame in reversed(frames[: frames.index(caller)]):
            if is_users(frame.f_code.co_filename):
                self._enter_users(frame)

    def _enter_users(self, frame: FrameType) -> None:
        scope = self._scopes[-1]
        file = frame.f_code.co_filename
        own = frame if is_projects(file) else scope.own
        files = file, own.f_code.co_filename if own else ""
        self._scopes.append(_Scope(frame, scope.module, frame, own, files))

    def following(self) -> contextlib.AbstractContextManager[None]:
        if not can_profile():
            raise RuntimeError("another profiler is running")
        return profiling(self._note)

    def _note(self, frame: FrameType, event: str, argument: Any) -> None:
        if self.paused:
            return
        if self._skipped:
            if event == "return" and frame is self._skipped:
                self._skipped = None
        elif event == "call":
            self._enter(frame)
        elif event == "return":
            self._leave(frame)
        elif event == "c_call":
            self._call_builtin(frame, argument)
        elif is_subclass_constructor(argument):
            self._suspension.close()
        elif frame is self._caller:
            self._caller = None

    def _count(self, frame: FrameType) -> None:
        if self._scopes[-1].is_muted or not _is_counted(frame.f_code.co_filename):
            return
        site = self.site
        last = self._events[-1] if self._events else None
        if type(last) is HostWork and last.site is site:
            last.python_calls += 1
        else:
            self._events.append(HostWork(site))

    def _enter(self, frame: FrameType) -> None:
        code = frame.f_code
        if _is_watching(code):
            self._skipped = frame
            return
        self._count(frame)
        scope = self._scopes[-1]
        if code is MODULE_CALL:
            self._enter_module(frame)
        elif code is BACKWARD_PASS:
            self._scopes.append(scope._replace(frame=frame, is_backward=True))
        elif is_generated(frame.f_globals):
            self._listener.enter_generated(frame.f_globals)
            # Elsewhere Inductor's caches outlive edits, and so their lines may be out of date.
            if virtual_gpu.is_installed():
                self._scopes.append(scope._replace(frame=frame, generated=frame))
        elif _is_tritons(code.co_filename):
            self._scopes.append(scope._replace(frame=frame, is_muted=True))  # it is the launch
        elif is_users(code.co_filename):
            self._listener.enter_users_code()
            self._enter_users(frame)
        elif code.co_filename.startswith(COMPILER_RUNTIME):
            self._scopes.append(scope._replace(frame=frame, is_muted=True))
        elif not self._compiled and id(code) in self._wrappers:
            self._compiled = frame
            self._listener.enter_compiled()

    def _enter_module(self, frame: FrameType) -> None:
        module = frame.f_locals["self"]
        if not is_compilers_piece(module):
            self.modules[id(module)] = module
            self._scopes.append(self._scopes[-1]._replace(frame=frame, module=id(module)))

    def _leave(self, frame: FrameType) -> None:
        if self._scopes[-1].frame is frame:
            self._scopes.pop()
            if frame.f_code is BACKWARD_PASS:
                self._listener.leave_backward()
        elif frame is self._compiled:
            self._compiled = None
            self._listener.leave_compiled()

    def _call_builtin(self, frame: FrameType, builtin: Any) -> None:
        self._count(frame)
        if is_subclass_constructor(builtin):
            self._suspension.enter_context(modes_suspended())
        else:
            self._listener.call_builtin(builtin, self._compiled is not None)
            if not self._caller and not is_ours(frame.f_code.co_filename):
                self._called = operator_called_by(builtin)
                self._caller = frame if self._called else None

    @property
    def called_operator(self) -> str:
        """The one that the code has asked for, such as `aten::linear` while its `addmm` runs."""
        return self._called if self._caller else ""


def _source_of(generated: str, number: int) -> Line | None:
    lines = [Line(*each) for each in sources_of(generated, number) if is_users(each[0])]
    own = next((each for each in lines if is_projects(each.file)), None)
    if not own:
        return lines[0] if lines else None
    return own if own is lines[0] else own._replace(within=lines[0])


def _is_watching(code: CodeType) -> bool:
    """Whether it runs only because the call is watched, or in place of a GPU's native code."""
    return code.co_filename.startswith(_WATCHING) or id(code) in _uncounted


@functools.cache
def _is_counted(file: str) -> bool:
    return not (is_ours(file) or _is_tritons(file) or file.startswith(_WAITING))


@functools.cache
def _is_tritons(file: str) -> bool:
    triton = file_of(sys.modules.get("triton"))
    return bool(triton) and file.startswith(triton.removesuffix("__init__.py"))
