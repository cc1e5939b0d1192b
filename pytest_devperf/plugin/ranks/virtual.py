"""Tests on ranks, on a virtual GPU."""

import pytest

from ...compat import pytest_internals
from ...devices.ranks.virtual_world import VirtualWorld
from ..runtime.case_runs import marked_options
from ..runtime.identity import device_of
from ..runtime.runtime import Runtime
from .member import OwnRank


class VirtualRank(OwnRank):
    """A test with a `group` runs once, in this process, as rank 0."""

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._world = VirtualWorld(runtime.settings.timeout)
        self._size = 1  # that the last test was marked with
        runtime.devices.world = self._world

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        size = marked_options(item).group
        if size != self._size:  # a real group of another size would be in other processes
            pytest_internals.tear_down_fixtures(item.session)
        self._size = size
        if size == 1:
            self._world.leave()
        else:
            self._runtime.devices.join(device_of(item), size).comm._start_test()
