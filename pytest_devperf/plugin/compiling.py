"""Compilers and autotuners during a run that measures."""

import contextlib
import logging
import os

import pytest

from ..compat import triton_internals
from .runtime.runtime import Runtime


class Compiling:
    """Shares the autotuners' choices among processes."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._shares_choices = False
        # pytest would capture hundreds of its lines, which are meant for the file of TORCH_TRACE.
        if "TORCH_TRACE" not in os.environ:
            logger = logging.getLogger("torch.__trace")
            logger.addFilter(_refuse)
            runtime.config.add_cleanup(lambda: logger.removeFilter(_refuse))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self) -> None:
        if triton_internals.autotuner_class() and not self._shares_choices:
            self._shares_choices = True
            stack = contextlib.ExitStack()
            stack.enter_context(triton_internals.sharing_timings(lambda: self._runtime.choices))
            self._runtime.config.add_cleanup(stack.close)


def _refuse(record: logging.LogRecord) -> bool:
    return False
