"""Following a call from line to line, with a mark in the profiler's timeline at each step.

Hooks on the modules would change what runs: torch leaves its fast paths, and recompiles.
"""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any, NamedTuple

from torch.nn import Module

from ...calls.frames import is_users, tracing
from ...compat.torch_internals import MODULE_CALL, quick_range

STEP = "devperf step"
_MOST_STEPS = 200_000  # bounds the profiler's memory
_MOST_LINES = 1000  # in one frame; the rest of a longer loop counts for the line that it is at
_Position = tuple[CodeType, int] | None


@dataclass(slots=True)
class _OpenFrame:
    """Where a running frame is. It starts where its caller is."""

    module: Any = None
    line: Any = None  # of the user's code, as a code object and a line number
    generated_line: Any = None
    lines_seen: int = 0
    range: Any = None  # the profiler's, if this frame has opened one


class ProfileStep(NamedTuple):
    """Where the call is from one mark to the next."""

    module: Module | None
    line: _Position  # the user's innermost
    generated: _Position  # in Inductor's wrapper, which names its kernels


class Steps:
    """The trace function calls no Python, since torch.compile would take that for the user's."""

    def __init__(self, paths: Mapping[int, str] | None = None) -> None:
        """With `paths`, by a module's id, it marks each module's run by name, and no step."""
        self.taken: list[tuple[Any, ...]] = []
        self.modules: dict[int, Module] = {}
        self._paths = paths
        self._kinds: dict[str, str] = {}  # by file; a rehearsal finds them

    @property
    def complete(self) -> bool:
        return len(self.taken) < _MOST_STEPS

    @contextlib.contextmanager
    def followed(self) -> Iterator[None]:  # noqa: C901 - it may call no helper
        taken = self.taken
        modules = self.modules
        kinds = self._kinds
        paths = self._paths
        stack = [_OpenFrame()]

        def trace(frame: FrameType, event: str, argument: object) -> Any:  # noqa: C901
            code = frame.f_code
            kind = kinds.setdefault(code.co_filename, "")
            if event == "call" and not (kind or code is MODULE_CALL):
                return None
            if event == "exception" or len(taken) >= _MOST_STEPS:
                return trace
            with quick_range(STEP) if paths is None else memoryview(b""):  # which does nothing
                if event == "call":
                    outer = stack[-1]
                    top = _OpenFrame(outer.module, outer.line, outer.generated_line)
                    stack.append(top)
                    frame.f_trace_lines = bool(kind) and paths is None
                    own: Any = (
                        frame.f_locals.get("self") if "self" in code.co_varnames[:1] else None
                    )
                    if issubclass(type(own), Module):
                        top.module = own
                        modules[id(own)] = own
                        if paths and code is MODULE_CALL and paths.get(id(own)):
                            top.range = quick_range(paths[id(own)])
                            top.range.__enter__()
                if event == "return" and len(stack) > 1:
                    opened = stack.pop().range
                    if opened:
                        opened.__exit__(None, None, None)
                elif kind:
                    top = stack[-1]
                    if kind == "user":
                        top.line = code, frame.f_lineno
                    else:
                        top.generated_line = code, frame.f_lineno
                    top.lines_seen += 1
                    if top.lines_seen >= _MOST_LINES:
                        frame.f_trace_lines = False
                top = stack[-1]
                taken.append((top.module, top.line, top.generated_line))
            return trace

        try:
            with tracing(trace):
                yield
        finally:
            for file in kinds:
                if "torchinductor_" in file:
                    kinds[file] = "generated"
                elif is_users(file):
                    kinds[file] = "user"
