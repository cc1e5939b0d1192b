"""Tests on ranks, on a virtual GPU."""

import gc
from collections.abc import Generator
from unittest import mock

import pytest
import torch

from ... import virtual_gpu
from ...calls.options import CaseOptions
from ...compat import pytest_internals
from ...compat.torch_internals import forget_compiled_code
from ...devices.ranks.virtual_world import VirtualWorld
from ..runtime.case_runs import IS_RUN_AGAIN, RANK, marked_options
from ..runtime.identity import device_of
from ..runtime.runtime import Runtime
from .member import OwnRank

_FAILED = "It has failed as rank {}. If the test is written only for the first, mark it ranks=[0]."


class VirtualRank(OwnRank):
    """A test with a `group` runs in this process, as each of its chosen ranks in turn."""

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._world = VirtualWorld(runtime.settings.timeout)
        self._place = 1, 0  # the size of the last group, and the rank in it
        runtime.devices.world = self._world

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        options = marked_options(item)
        virtual_gpu.forget_neighbours()
        item.stash[IS_RUN_AGAIN] = False
        self._become(item, options.group, min(_chosen(options), default=0))

    def _become(self, item: pytest.Item, size: int, rank: int) -> None:
        if (size, rank) != self._place:  # another rank or group would be in another process
            pytest_internals.tear_down_fixtures(item.session)
        self._place = size, rank
        item.stash[RANK] = rank
        if size == 1 or rank != self._world.rank:
            self._world.leave()
        self._world.rank = rank
        if size > 1:
            self._runtime.devices.join(device_of(item), size).comm._start_test()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        """The test's own `runtest` is wrapped, so that all hooks around it cover each rank."""
        run = item.runtest

        def run_each_rank() -> None:
            __tracebackhide__ = True
            run()
            options = marked_options(item)
            last = [options.group - 1] if virtual_gpu.has_neighbours() else []
            for rank in sorted(set(_chosen(options) or last) - {item.stash[RANK]}):
                self._set_up_again(item, options.group, rank)
                try:
                    run()
                except Exception:
                    item.add_report_section("call", "devperf", _FAILED.format(rank))
                    raise

        with mock.patch.object(item, "runtest", run_each_rank):
            return (yield)

    def _set_up_again(self, item: pytest.Item, size: int, rank: int) -> None:
        item.stash[IS_RUN_AGAIN] = True
        self._become(item, size, rank)
        pytest_internals.forget_fixtures(item)
        forget_compiled_code()
        gc.collect()
        virtual_gpu.empty_cache()
        torch.cuda.set_device(0)
        pytest_internals.set_up_fixtures(item)


def _chosen(options: CaseOptions) -> list[int]:
    return [rank % options.group for rank in options.ranks]
