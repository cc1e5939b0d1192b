"""The fixtures. Each imports the engine only when a test asks for it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from ..devices.context import DeviceContext
    from ..devices.ranks.communicators import Comm
    from ..devices.streams import Stream, StreamPool
    from .api import Devperf


@pytest.hookimpl(trylast=True)  # so that the device ends the test's id
def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "device_context" in metafunc.fixturenames:
        from .runtime.identity import group_of
        from .runtime.runtime import Runtime

        runtime = Runtime.of(metafunc.config)
        if len(runtime.devices.names) > 1:
            names = runtime.devices.of_a_case(group_of(metafunc.definition))
            metafunc.parametrize("device_context", names, indirect=True)


@pytest.fixture
def device_context(request: pytest.FixtureRequest) -> Iterator[DeviceContext]:
    """The selected device. A test that uses it runs once for each of --devperf-device."""
    from ..devices.context import DeviceContext
    from .runtime.case_runs import marked_options
    from .runtime.identity import device_of
    from .runtime.runtime import Runtime

    ranks = marked_options(request.node).group
    devices = Runtime.of(request.config).devices
    name = device_of(request.node)
    backend = devices.own(name) if ranks > 1 else devices.open(name)
    with backend.selected():
        yield DeviceContext(backend)
        backend.synchronize()  # what a stream raised is this test's error, not the next one's


@pytest.fixture
def streams(device_context: DeviceContext) -> StreamPool:
    """The device's streams, by role (compute, h2d, d2h, comm) or by any other name."""
    return device_context.streams


@pytest.fixture
def stream(streams: StreamPool) -> Stream:
    """The device's compute stream."""
    return streams["compute"]


@pytest.fixture
def comm(request: pytest.FixtureRequest, device_context: DeviceContext) -> Comm:
    """The rank, the group's size and its communicators, under @pytest.mark.devperf(group=N)."""
    from .runtime.case_runs import marked_options
    from .runtime.identity import device_of
    from .runtime.runtime import Runtime

    ranks = marked_options(request.node).group
    if ranks == 1:
        pytest.fail("comm needs ranks: mark the test @pytest.mark.devperf(group=2)", pytrace=False)
    return Runtime.of(request.config).devices.join(device_of(request.node), ranks).comm


@pytest.fixture
def devperf(request: pytest.FixtureRequest, device_context: DeviceContext) -> Devperf:
    """Call `devperf(fn, *args)` or `devperf.op(...)` to measure and judge a case."""
    from .api import Devperf

    return Devperf(request.node)
