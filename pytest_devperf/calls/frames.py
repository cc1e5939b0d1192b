"""Which Python code one call runs, whose it is, and in which modules."""

import collections
import contextlib
import ctypes
import functools
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch
from torch.nn import Module

from .. import names
from ..compat.torch_internals import never_compile
from ..records.source import Line

_TORCH = str(Path(torch.__file__).parent) + os.sep
_OURS = str(Path(names.__file__).parent) + os.sep
_READS_A_VARIABLE = type(os.environ).__getitem__.__code__
_MOST_CALLERS = 16  # enough to get past torch's wrappers to the user's function

_Hook = Callable[[FrameType, str, Any], Any]


class Frame(NamedTuple):
    """The first time that the call entered some code."""

    code: CodeType
    callers: list[CodeType]  # the nearest first
    space: dict[str, Any]  # its globals
    values: dict[str, Any]  # its arguments and closure, without tensors


class _Hooked:
    """While it is entered, Python's profile or trace hook is ours."""

    def __init__(self, read: Callable[[], Any], write: Callable[[Any], None], hook: _Hook) -> None:
        self._read = read
        self._write = write
        self._hook = never_compile(hook)

    def __enter__(self) -> None:
        self._before = self._read()
        self._write(self._hook)

    def __exit__(self, *error: object) -> None:
        self._write(self._before)


def profiling(hook: _Hook) -> contextlib.AbstractContextManager[None]:
    """The hook gets each call of a Python or builtin function, and each return."""
    return _Hooked(sys.getprofile, sys.setprofile, hook)


def tracing(hook: _Hook) -> contextlib.AbstractContextManager[None]:
    """The hook gets each call of a Python function, and the lines of those that it follows."""
    return _Hooked(sys.gettrace, sys.settrace, hook)


def hook_switches() -> tuple[Callable[[], object], Callable[[], object]]:
    """One suspends this thread's hooks and one resumes them, far quicker than setting them."""
    api = ctypes.pythonapi
    if not hasattr(api, "PyThreadState_EnterTracing"):  # Python 3.10
        return int, int
    thread = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThreadState_Get", api))()
    switch = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)
    suspend = functools.partial(switch(("PyThreadState_EnterTracing", api)), thread)
    return suspend, functools.partial(switch(("PyThreadState_LeaveTracing", api)), thread)


def can_profile() -> bool:
    """A native profiler's hook couldn't be put back."""
    before = sys.getprofile()
    return before is None or callable(before)


def frames_of(work: Callable[[], object]) -> list[Frame]:
    """One for each function that it calls, and one for each environment variable that it reads."""
    seen: dict[object, tuple[Any, ...]] = {}

    # It calls no Python function, since torch.compile would take that for the user's.
    def watch(frame: FrameType, event: str, argument: object) -> None:
        if event != "call":
            return
        code = frame.f_code
        key = frame.f_locals["key"] if code is _READS_A_VARIABLE else id(code)
        if key in seen:
            return
        callers: list[CodeType] = []
        values = {}
        caller = frame.f_back
        if not code.co_filename.startswith(_TORCH):
            while caller and len(callers) < _MOST_CALLERS:
                callers.append(caller.f_code)
                caller = caller.f_back
            for name, value in frame.f_locals.items():
                if not issubclass(type(value), torch.Tensor):
                    values[name] = value
        seen[key] = code, callers, frame.f_globals, values

    with profiling(watch) if can_profile() else contextlib.nullcontext():
        work()
    return [Frame(*fields) for fields in seen.values()]


def variables_read(frames: Iterable[Frame]) -> list[str]:
    return [os.fsdecode(each.values["key"]) for each in frames if each.code is _READS_A_VARIABLE]


def lines_run_by(work: Callable[[], object]) -> int:
    """The count differs where the code takes another path."""
    count = 0

    def trace(frame: FrameType, event: str, argument: object) -> Any:
        nonlocal count
        count += 1
        return trace

    with tracing(trace):
        work()
    return count


def is_ours(file: str) -> bool:
    return file.startswith(_OURS)


@functools.cache
def is_users(file: str) -> bool:
    """Whether it is a real source file, and not Python's, torch's or ours."""
    in_package = not names.PACKAGE_FOLDERS.isdisjoint(Path(file).parts)
    standard = file.startswith(names.STANDARD_LIBRARY) and not in_package
    generated = file.startswith("<") or "torchinductor_" in file
    standard |= Path(file).name == "typing_extensions.py"  # which wraps what torch deprecates
    return not (standard or generated or file.startswith((_TORCH, _OURS)))


@functools.cache
def is_projects(file: str) -> bool:
    """Whether it is the user's own, and no installed library's."""
    return is_users(file) and not names.is_installed(file)


def line_of(own: FrameType | None, innermost: FrameType | None) -> Line:
    """`own` is the project's innermost frame, which may have called a library."""
    if innermost is None:
        return Line("", 0)
    line = Line(innermost.f_code.co_filename, innermost.f_lineno)
    if own is None or own is innermost:
        return line
    return Line(own.f_code.co_filename, own.f_lineno, line)


def nearest_frame(condition: Callable[[str], bool]) -> FrameType | None:
    """The innermost on this thread's stack whose file meets the condition."""
    frame: FrameType | None = sys._getframe()
    while frame and not condition(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def current_line() -> Line:
    """There is none in a backward thread."""
    return line_of(nearest_frame(is_projects), nearest_frame(is_users))


def paths_of(modules: Iterable[Module]) -> dict[int, str]:
    """By id. Of several outermost modules the largest has no name, and the others their class's."""
    paths: dict[int, str] = {}
    roots: collections.Counter[str] = collections.Counter()
    sizes = {id(module): (module, len(list(module.modules()))) for module in modules}
    for root, _ in sorted(sizes.values(), key=lambda each: -each[1]):
        if id(root) not in paths:
            kind = type(root).__name__
            roots[kind] += 1
            prefix = f"{kind}.{roots[kind] - 1}" if paths else ""
            for path, module in root.named_modules(prefix=prefix):
                parts = (part for part in path.split(".") if part != "_orig_mod")
                paths.setdefault(id(module), ".".join(parts).replace(" ", "_"))
    return paths


def active_tracer() -> str:
    """The name of the one that runs in this process, if one does."""
    hook = sys.gettrace() or sys.getprofile()
    if hook:
        module = getattr(hook, "__module__", None) or type(hook).__module__
        return str(module).partition(".")[0]
    monitoring = getattr(sys, "monitoring", None)
    if monitoring:  # from Python 3.12
        tools = (monitoring.DEBUGGER_ID, monitoring.COVERAGE_ID, monitoring.PROFILER_ID)
        return next(filter(None, map(monitoring.get_tool, tools)), "")
    return ""
