"""A test's own asserts on a virtual GPU, where values are made up."""

import sys
from collections.abc import Generator
from typing import Any

import pytest

from ..calls.frames import is_ours, is_users
from ..compat import pytest_internals, torch_operators, virtual_gpu
from ..dry import counting
from ..harness.case_runs import HAS_MADE_UP_VALUES, MEASURED
from ..harness.failures import GateFailure
from ..harness.runtime import Runtime

_BELOW_OPERATORS = virtual_gpu.FOLDER, counting.__file__, torch_operators.__file__


class MadeUpValues(virtual_gpu.Listener):
    """After a case, a failed assert ends its test and passes, if made-up values were read."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._item: pytest.Item | None = None

    def pytest_runtest_setup(self) -> None:
        virtual_gpu.refresh()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        self._item = item
        item.stash[HAS_MADE_UP_VALUES] = False
        item.stash[MEASURED] = False
        try:
            with virtual_gpu.listening(self):
                yield
        except AssertionError as error:
            is_excused = item.stash[HAS_MADE_UP_VALUES] and item.stash[MEASURED]
            if isinstance(error, GateFailure) or not is_excused:
                raise
            self._runtime.notes.append(
                f"{item.nodeid} ended at an assert on made-up values, so the rest of it didn't run"
            )

    def read_made_up(self) -> None:
        """Our own reads don't count, and neither does pytest's as it explains a failed assert."""
        frame: Any = sys._getframe(1)
        while frame and not _is_a_caller(frame.f_code.co_filename):
            frame = frame.f_back
        if self._item and frame and is_users(frame.f_code.co_filename):
            self._item.stash[HAS_MADE_UP_VALUES] |= not pytest_internals.is_pytests(frame)


def _is_a_caller(file: str) -> bool:
    return is_users(file) or (is_ours(file) and not file.startswith(_BELOW_OPERATORS))
