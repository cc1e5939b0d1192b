"""Counting how often a call makes the host wait for the device."""

import collections
import contextlib
import sys
import warnings
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch

from ..calls.frames import Line, current_line
from ..compat.torch_internals import never_compile
from ..dry.sync_model import Wait, explicit_waits
from ..records.observation import Observation
from ..timing.trace import MARK, operators_before_marks

_WARNING = "called a synchronizing"


def sync_observation(waits: list[Wait]) -> Observation:
    figures: dict[str, float] = {"count": len(waits)}
    places = collections.defaultdict(list)
    for operator, line in waits:
        key = f"{operator}: {line.text}"
        figures[key] = figures.get(key, 0) + 1
        places[key, operator].append(str(line))
    remarks = {
        key: f"{operator} at {' and '.join(dict.fromkeys(lines))}"
        for (key, operator), lines in places.items()
    }
    return Observation(figures, remarks)


def reported_waits(work: Callable[[], object]) -> list[Wait]:
    """From torch's sync debug mode. Its warning names no operator, so the profiler does."""
    lines: list[Line] = []
    explicit: list[Wait] = []

    def note(message: Warning | str, *where: Any, **more: Any) -> None:
        if _WARNING in str(message):
            lines.append(current_line())
            with torch.profiler.record_function(MARK):
                pass

    def watched() -> None:
        with warnings.catch_warnings():
            warnings.simplefilter("always")
            warnings.showwarning = never_compile(note)
            with _debug_mode(), explicit_waits(explicit), _plain_events_waits(explicit):
                work()

    operators = operators_before_marks(watched) + ["an operator"] * len(lines)
    return [*zip(operators, lines, strict=False), *explicit]


@contextlib.contextmanager
def _plain_events_waits(waits: list[Wait]) -> Iterator[None]:
    """`torch.Event` is a native type, whose method can't be wrapped."""

    def note(frame: FrameType, event: str, builtin: Any) -> None:
        is_a_wait = event == "c_call" and builtin.__name__ == "synchronize"
        if is_a_wait and type(builtin.__self__) is torch.Event:
            waits.append(("synchronize", current_line()))

    with contextlib.ExitStack() as stack:
        if sys.getprofile() is None:
            sys.setprofile(never_compile(note))
            stack.callback(sys.setprofile, None)
        yield


@contextlib.contextmanager
def _debug_mode() -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode("warn")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
