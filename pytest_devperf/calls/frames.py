"""Which Python code one call runs, and whose it is."""

import functools
import linecache
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch

from .. import names
from ..compat.torch_internals import never_compile

_TORCH = str(Path(torch.__file__).parent) + os.sep
_OURS = str(Path(names.__file__).parent) + os.sep
_READS_A_VARIABLE = type(os.environ).__getitem__.__code__
_MOST_CALLERS = 16  # enough to get past torch's wrappers to the user's function


class Frame(NamedTuple):
    """The first time that the call entered some code."""

    code: CodeType
    callers: list[CodeType]  # the nearest first
    space: dict[str, Any]  # its globals
    values: dict[str, Any]  # its arguments and closure, without tensors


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

    never_compile(watch)
    before = sys.getprofile()
    if before is not None and not callable(before):  # a native profiler can't be put back
        work()
        return []
    sys.setprofile(watch)
    try:
        work()
    finally:
        sys.setprofile(before)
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

    before = sys.gettrace()
    sys.settrace(never_compile(trace))
    try:
        work()
    finally:
        sys.settrace(before)
    return count


def is_ours(file: str) -> bool:
    return file.startswith(_OURS)


@functools.cache
def is_users(file: str) -> bool:
    """Whether it is a real source file, and not Python's, torch's or ours."""
    in_package = not names.PACKAGE_FOLDERS.isdisjoint(Path(file).parts)
    standard = file.startswith(names.STANDARD_LIBRARY) and not in_package
    generated = file.startswith("<") or "torchinductor_" in file
    return not (standard or generated or file.startswith((_TORCH, _OURS)))


@functools.cache
def is_projects(file: str) -> bool:
    """Whether it is the user's own, and no installed library's."""
    return is_users(file) and not names.is_installed(file)


class Line(NamedTuple):
    """A line of source code."""

    file: str
    number: int
    within: "Line | None" = None  # the library's line that it has led to

    @property
    def text(self) -> str:
        """It names the line in a baseline, since the number changes with each edit above it."""
        return " ".join(linecache.getline(self.file, self.number).split())[:100]

    def __str__(self) -> str:
        """Without the folder that packages are installed in, which differs by machine."""
        if not self.file:
            return str(self.within or "")
        path = Path(self.file)
        here = Path.cwd()
        name = str(path.relative_to(here) if path.is_relative_to(here) else path)
        place = f"{name.rpartition(f'-packages{os.sep}')[2]}:{self.number}"
        return f"{place} (in {self.within})" if self.within else place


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
