"""The failures that are shown as a message, without a traceback."""

import contextlib
from collections.abc import Iterator

import pytest

from ...errors import InputError, blaming


class GateFailure(AssertionError):
    """A case's verdict fails its test."""


class PerformanceRegression(GateFailure):
    """A case is slower than its baseline allows, or below its `min_utilization`."""


@contextlib.contextmanager
def input_errors_fail(source: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise pytest.fail.Exception(f"{source}: {error}", pytrace=False) from None


@contextlib.contextmanager
def usage_errors(source: str = "") -> Iterator[None]:
    """Bad input inside stops the run, with a message that names the source."""
    try:
        with blaming(source):
            yield
    except InputError as error:
        raise pytest.UsageError(str(error)) from None
