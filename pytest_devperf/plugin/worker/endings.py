"""Telling the controller how a test or a case has ended."""

import traceback
from collections.abc import Sequence
from typing import NamedTuple

import pytest

from ...errors import CaseError, Unsupported, first_line, lacks_code
from ...records.kernels import blamed_by
from ...runner.workers.messages import Ended, Failed
from ..runtime.failures import GateFailure


class Phase(NamedTuple):
    """The setup, the call or the teardown of a test."""

    report: pytest.TestReport
    excinfo: pytest.ExceptionInfo[BaseException] | None


def failure_of(error: Exception) -> Failed:
    """For an error that is being handled."""
    if isinstance(error, CaseError):
        return Failed(type(error).__name__, str(error), str(error))
    if blamed_by(error):  # the change that mends a kernel must not fail for its base
        return Failed(Unsupported.__name__, first_line(error), first_line(error))
    summary = f"it raised {first_line(error)}"
    return Failed("", summary, traceback.format_exc(), lacks_code(error))


def ending_of(phases: Sequence[Phase]) -> Ended:
    for report, excinfo in phases:
        if report.failed or (report.skipped and hasattr(report, "wasxfail")):
            return _failed(report, excinfo, phases[-1].report.sections)
    for report, _ in phases:
        if isinstance(report.longrepr, tuple):
            return Ended("skipped", report.longrepr[2].removeprefix("Skipped: "))
    return Ended("passed")


def _failed(
    report: pytest.TestReport,
    excinfo: pytest.ExceptionInfo[BaseException] | None,
    sections: list[tuple[str, str]],
) -> Ended:
    output = "".join(f"\n--- {title} ---\n{text}" for title, text in sections)
    if excinfo is None or isinstance(excinfo.value, pytest.FixtureLookupError):
        text = report.longreprtext
        return Ended("failed", _error_line(text), text + output, report.when)
    error: BaseException = excinfo.value
    # pytest's usual style would show each function's arguments, and so the test's parameters.
    text = str(excinfo.getrepr(style="short", funcargs=False))
    summary = first_line(error)
    if blamed_by(error):
        return Ended("skipped", summary)
    if isinstance(error, GateFailure):  # a script's own error is reported as one of these
        error = error.__context__ or error
    return Ended("failed", summary, text + output, report.when, lacks_code=lacks_code(error))


def collection_ending(report: pytest.CollectReport, error: BaseException) -> Ended:
    """How a test ends whose file or folder can't be collected."""
    if isinstance(error, pytest.Collector.CollectError):
        error = error.__cause__ or error
    text = report.longreprtext
    return Ended("failed", _error_line(text), text, "collect", lacks_code=lacks_code(error))


def _error_line(text: str) -> str:
    lines = text.strip().splitlines() or [""]
    marked = [line.removeprefix("E ") for line in lines if line.startswith("E ")]
    return (marked or lines)[-1].strip()
