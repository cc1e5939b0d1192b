"""Hooks that a conftest or another plugin can implement."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from ..devices.description import DeviceType
    from ..ops.operator import Operator
    from ..records.result import Result
    from ..records.targets import Target


@pytest.hookspec
def pytest_devperf_device_types() -> Iterable[DeviceType] | None:
    """Return the kinds of accelerator to add. torch must know each by the time this returns."""


@pytest.hookspec
def pytest_devperf_targets() -> Iterable[Target] | None:
    """Return GPUs to add to those that --devperf-target can name."""


@pytest.hookspec
def pytest_devperf_operators(config: pytest.Config) -> Iterable[Operator] | None:
    """Return operators to add to the catalogue, for `devperf.op` and for workload files."""


@pytest.hookspec
def pytest_devperf_result(config: pytest.Config, result: Result) -> None:
    """Read a case's result when its test has ended. Under xdist this runs in the controller."""


@pytest.hookspec
def pytest_devperf_record(config: pytest.Config, record: dict[str, Any]) -> None:
    """Amend the run record in place, before it is validated and written."""
