"""Counting how often a call makes the host wait for the device."""

import contextlib
import warnings
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch

from ..calls.frames import can_profile, current_line, profiling
from ..compat.torch_internals import never_compile
from ..counting.waits import explicit_waits
from ..records.source import Line
from .profiles.profiler import MARK, operators_before_marks

_WARNING = "called a synchronizing"


def reported_waits(work: Callable[[], object]) -> list[tuple[str, Line]]:
    """From torch's sync debug mode. Its warning names no operator, so the profiler does."""
    lines: list[Line] = []
    explicit: list[tuple[str, Line]] = []

    def wait(operator: str) -> None:
        explicit.append((operator, current_line()))

    def note(message: Warning | str, *where: Any, **more: Any) -> None:
        if _WARNING in str(message):
            lines.append(current_line())
            with torch.profiler.record_function(MARK):
                pass

    def watched() -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("always")
            warnings.showwarning = never_compile(note)
            with _debug_mode(), explicit_waits(wait), _plain_events_waits(wait):
                work()

    operators = operators_before_marks(watched) + ["an operator"] * len(lines)
    return [*zip(operators, lines, strict=False), *explicit]


def _plain_events_waits(wait: Callable[[str], None]) -> contextlib.AbstractContextManager[None]:
    """`torch.Event` is a native type, whose method can't be wrapped."""

    def note(frame: FrameType, event: str, builtin: Any) -> None:
        is_a_wait = event == "c_call" and builtin.__name__ == "synchronize"
        if is_a_wait and type(builtin.__self__) is torch.Event:
            wait("synchronize")

    return profiling(note) if can_profile() else contextlib.nullcontext()


@contextlib.contextmanager
def _debug_mode() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("warn")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
