"""The fixtures. Each imports the engine only when a test asks for it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ..devices.context import DeviceContext
    from .api import Devperf


@pytest.hookimpl(trylast=True)  # so that the device ends the test's id
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "device_context" in metafunc.fixturenames:
        from .runtime import Runtime

        names = Runtime.of(metafunc.config).device_names
        if len(names) > 1:
            metafunc.parametrize("device_context", names, indirect=True)


@pytest.fixture
def device_context(request: pytest.FixtureRequest) -> Iterator[DeviceContext]:
    """The selected device. A test that uses it runs once for each of --devperf-device."""
    from ..devices.context import DeviceContext
    from .identity import device_of
    from .runtime import Runtime

    backend = Runtime.of(request.config).device(device_of(request.node))
    with backend.selected():
        yield DeviceContext(backend)


@pytest.fixture
def devperf(request: pytest.FixtureRequest, device_context: DeviceContext) -> Devperf:
    """Call `devperf(fn, *args)` or `devperf.op(...)` to measure and judge a case."""
    from .api import Devperf

    return Devperf(request.node)
