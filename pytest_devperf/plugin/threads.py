"""torch's thread count during a run that measures."""

import functools
from collections.abc import Generator
from typing import Any

import pytest
import torch

from .runtime import Runtime


class ThreadCount:
    """Each test starts with --devperf-threads, and a count that it or its fixtures set stands.

    Switching only while measuring would make torch recompile what the test had warmed up.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._count = runtime, runtime.settings.threads
        runtime.config.add_cleanup(
            functools.partial(torch.set_num_threads, torch.get_num_threads())
        )
        torch.set_num_threads(self._count)

    def pytest_collection_finish(self) -> None:
        if (count := torch.get_num_threads()) != self._count:
            self._runtime.notes.append(
                f"A module sets {count} threads when it is imported, and tests start with "
                f"{self._count}. Use --devperf-threads={count}, or set it in a test or a fixture."
            )
        torch.set_num_threads(self._count)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_setup(self) -> Generator[None, None, None]:
        torch.set_num_threads(self._count)  # a fresh process wouldn't have an earlier test's count
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, request: pytest.FixtureRequest) -> Generator[None, Any, Any]:
        before = torch.get_num_threads()
        value = yield
        if request.scope != "function" and torch.get_num_threads() != before:
            request.addfinalizer(functools.partial(setattr, self, "_count", self._count))
            self._count = torch.get_num_threads()
        return value
