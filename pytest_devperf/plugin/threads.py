"""torch's thread count during a run that measures."""

import functools
import traceback
from collections.abc import Generator
from pathlib import Path
from typing import Any
from unittest import mock

import pytest
import torch

from ..devices import host
from ..records.metrics import ThreadMetrics
from .runtime.environment import initial_environment
from .runtime.runtime import Runtime


class ThreadCount:
    """Each test starts with --devperf-threads, and a count that it or its fixtures set stands.

    Switching only while measuring would make torch recompile what the test had warmed up.
    """

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._count = runtime.settings.threads
        self._imported = torch.get_num_threads()  # the first conftests have been imported by now
        self._setter = ""
        runtime.config.add_cleanup(functools.partial(torch.set_num_threads, self._imported))
        torch.set_num_threads(self._count)

    @pytest.hookimpl(wrapper=True)
    def pytest_collection(self) -> Generator[None, object, object]:
        """Note the count that the code under test sets as it is imported."""
        original = torch.set_num_threads

        def set_num_threads(count: int) -> None:
            caller = traceback.extract_stack(limit=2)[0]
            if not self._is_a_tests_file(Path(caller.filename)):
                self._imported = count
                self._setter = f"{Path(caller.filename).name}:{caller.lineno}"
            original(count)

        with mock.patch.object(torch, "set_num_threads", set_num_threads):
            outcome = yield
        self._runtime.cases.imported_threads = self._metrics()
        count = torch.get_num_threads()
        if count != self._count:
            self._runtime.notes.append(
                f"A module sets {count} threads when it is imported, and tests start with "
                f"{self._count}. Use --devperf-threads={count}, or set it in a test or a fixture."
            )
        torch.set_num_threads(self._count)
        return outcome

    def _is_a_tests_file(self, file: Path) -> bool:
        patterns = ["conftest.py", *self._runtime.config.getini("python_files")]
        return any(map(file.match, patterns))

    def _metrics(self) -> ThreadMetrics:
        environment = initial_environment(self._runtime.config)
        limits = [environment.get(name, "") for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS")]
        cores = min([host.physical_cores(), *(int(text) for text in limits if text.isdigit())])
        return ThreadMetrics(self._imported, cores, self._setter)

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
