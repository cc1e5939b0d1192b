"""The errors that a virtual GPU raises through the user's code, as findings."""

import traceback
from dataclasses import replace

import torch

from ..calls.frames import is_projects, is_users, line_of, nearest_frame
from ..counting.kernels import located
from ..errors import CannotRun, first_line
from ..records.finding import Finding
from ..records.kernels import blamed_by
from ..records.result import Result
from ..records.source import Line
from ..verdicts.checks.kernel import fault_finding


def with_virtual_cause(result: Result, error: BaseException) -> Result | None:
    """None if the error is any other."""
    kernel = blamed_by(error)
    if kernel:
        kernel = located(kernel, _raised_at(error))
        finding = fault_finding(kernel, result.origin.target or "")
        return replace(result, findings=(finding,), faulty_kernel=kernel)
    if isinstance(error, CannotRun):
        line = _raised_at(error)
        reason = f"{error}; it is called at {line}" if line.file else str(error)
        return replace(result, findings=(Finding("work", "error", reason),))
    if isinstance(error, torch.OutOfMemoryError):
        reason = f"memory: it runs out at {_raised_at(error)}; {first_line(error)}"
        return replace(result, findings=(Finding("memory", "error", reason, kind="cannot run"),))
    return None


def _raised_at(error: BaseException) -> Line:
    frames = list(traceback.walk_tb(error.__traceback__))
    for condition in (is_projects, is_users):
        for frame, number in reversed(frames):
            if condition(frame.f_code.co_filename):
                return Line(frame.f_code.co_filename, number)
    return line_of(None, nearest_frame(is_projects))  # the test has given us the operator itself
