"""Following a call from line to line, with a mark in the profiler's timeline at each step.

Hooks on the modules would change what runs: torch leaves its fast paths, and recompiles.
"""

import collections
import contextlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from types import CodeType, FrameType
from typing import Any, NamedTuple

from torch.nn import Module

from ...torch_compat import MODULE_CALL, never_compile, quick_range
from ..observing.frames import is_users

STEP = "devperf step"
_MOST_STEPS = 200_000
_MOST_LINES = 1000  # in one frame; the rest of a longer loop counts for the line that it is at
_Position = tuple[CodeType, int] | None


class Step(NamedTuple):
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
    def followed(self) -> Iterator[None]:
        taken, modules, kinds, paths = self.taken, self.modules, self._kinds, self._paths
        # For each open frame: its module, line and generated line; lines seen; an open range.
        stack: list[list[Any]] = [[None, None, None, 0, None]]

        def trace(frame: FrameType, event: str, argument: object) -> Any:
            code = frame.f_code
            kind = kinds.setdefault(code.co_filename, "")
            if event == "call" and not (kind or code is MODULE_CALL):
                return None
            if event == "exception" or len(taken) >= _MOST_STEPS:
                return trace
            with quick_range(STEP) if paths is None else memoryview(b""):  # which does nothing
                if event == "call":
                    stack.append([*stack[-1][:3], 0, None])
                    frame.f_trace_lines = bool(kind) and paths is None
                    own = frame.f_locals.get("self") if "self" in code.co_varnames[:1] else None
                    if issubclass(type(own), Module):
                        stack[-1][0] = modules[id(own)] = own  # type: ignore[assignment]
                        if paths and code is MODULE_CALL and paths.get(id(own)):
                            stack[-1][4] = quick_range(paths[id(own)])
                            stack[-1][4].__enter__()
                if event == "return" and len(stack) > 1:
                    if opened := stack.pop()[4]:
                        opened.__exit__(None, None, None)
                elif kind:
                    top = stack[-1]
                    top[1 if kind == "user" else 2], top[3] = (code, frame.f_lineno), top[3] + 1
                    frame.f_trace_lines &= top[3] < _MOST_LINES
                taken.append(tuple(stack[-1][:3]))
            return trace

        sys.settrace(never_compile(trace))
        try:
            yield
        finally:
            sys.settrace(None)
            for file in kinds:
                kinds[file] = "generated" if "torchinductor_" in file else "user" * is_users(file)


def paths_of(modules: Iterable[Module]) -> dict[int, str]:
    """By id. Of several outermost modules the largest has no name, and the others their class's."""
    paths: dict[int, str] = {}
    roots: collections.Counter[str] = collections.Counter()
    sizes = {id(module): (module, len(list(module.modules()))) for module in modules}
    for root, _ in sorted(sizes.values(), key=lambda each: -each[1]):
        if id(root) not in paths:
            roots[kind := type(root).__name__] += 1
            prefix = f"{kind}.{roots[kind] - 1}" if paths else ""
            for path, module in root.named_modules(prefix=prefix):
                parts = (part for part in path.split(".") if part != "_orig_mod")
                paths.setdefault(id(module), ".".join(parts).replace(" ", "_"))
    return paths
