"""The failures that are shown as a message, without a traceback."""

import contextlib
from collections.abc import Iterator

import pytest

from ..errors import InputError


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
