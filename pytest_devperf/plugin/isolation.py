"""Each test starts as if it were the first, so that no verdict depends on the order of tests."""

import contextlib
import gc
import random
import sys
import zlib
from collections.abc import Generator
from typing import Any

import numpy as np
import pytest
import torch

from .. import virtual_gpu
from ..calls.global_state import settings_restored
from ..calls.state.shared import gradients_dropped, holders_of_tensors_restored
from ..compat import pytest_internals
from ..compat.torch_internals import forget_compiled_code
from ..units import MIB


class Isolation:
    """Real values may be what a project wants to keep, so only a virtual GPU's are put back."""

    def __init__(self, is_virtual: bool) -> None:
        self._is_virtual = is_virtual
        self._held_bytes = 0  # by the virtual GPU, when the last test began
        self._failures: list[pytest.ExceptionInfo[BaseException]] = []  # of the last test

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, call: pytest.CallInfo[None]) -> None:
        if call.excinfo and self._is_virtual:
            self._failures.append(call.excinfo)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        forget_compiled_code()
        if self._is_virtual:
            self._free_earlier_tensors()

    def _free_earlier_tensors(self) -> None:
        """An earlier test's model may wait for the garbage collector, which is slow."""
        while self._failures:
            _drop_frames(self._failures.pop())
        if virtual_gpu.held() > self._held_bytes + MIB:
            gc.collect()
        self._held_bytes = virtual_gpu.held()
        virtual_gpu.empty_cache()
        torch.cuda.set_device(0)
        virtual_gpu.reset_peaks()

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, request: pytest.FixtureRequest) -> Generator[None, Any, Any]:
        """What a wider fixture compiles would otherwise be there for its first test alone."""
        value = yield
        if request.scope != "function":
            forget_compiled_code()
        return value

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        with contextlib.ExitStack() as stack:
            stack.enter_context(settings_restored())
            if isinstance(item, pytest.Function):
                shared = pytest_internals.wider_fixtures(item) | {".": item.function}
                stack.enter_context(gradients_dropped(shared))
                if self._is_virtual:
                    stack.enter_context(holders_of_tensors_restored(shared))
            yield


def _drop_frames(failure: pytest.ExceptionInfo[BaseException]) -> None:
    """It has been reported. pytest and its plugins keep it, and its frames hold tensors."""
    vars(sys).pop("last_traceback", None)
    failure.tb.tb_next = None
    failure.traceback = failure.traceback[:1]
    failure.value.__traceback__ = None
    failure.value.__context__ = None
    failure.value.__cause__ = None


class Seeding:
    """Seeds before each file, fixture and test, so that none depends on which others run."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        if isinstance(collector, pytest.Module):
            _seed("a file")

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, request: pytest.FixtureRequest) -> None:
        _seed(f"the fixture {request.fixturename}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_call(self) -> None:
        _seed("a test")


def _seed(name: str) -> None:
    seed = zlib.crc32(name.encode())
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if virtual_gpu.is_installed():
        torch.cuda.manual_seed(seed)
