"""Joining the process group for a test on ranks."""

import pytest

from ...errors import CaseError
from ..runtime.case_runs import marked_options
from ..runtime.groups import check_devices
from ..runtime.identity import device_of
from ..runtime.runtime import Runtime


class OwnRank:
    """Makes the default process group before any fixture of the test is set up."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        runtime = self._runtime
        size = marked_options(item).group
        if size > 1 and runtime.devices.world:
            try:
                check_devices(runtime, device_of(item), None, size)
            except CaseError as error:
                pytest.skip(str(error))
            if runtime.devices.world.rank >= size:
                runtime.devices.world.leave()
                pytest.skip(f"it runs on the first {size} ranks")
            self._call_others(item)
            runtime.devices.join(device_of(item), size).comm._start_test()

    def _call_others(self, item: pytest.Item) -> None:
        """Only rank 0 under torchrun must tell the other ranks to run the test."""

    def pytest_unconfigure(self) -> None:
        if self._runtime.devices.world:
            self._runtime.devices.world.leave()
