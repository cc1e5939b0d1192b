"""torch.compile during a run that measures."""

import logging
import os

import pytest

from .runtime import Runtime


class Compiling:
    """Tells which test compiled what, and keeps the compiler's own trace out of the failures."""

    def __init__(self, runtime: Runtime) -> None:
        self._history = runtime.compile_history
        # pytest would capture hundreds of its lines, which are meant for the file of TORCH_TRACE.
        if "TORCH_TRACE" not in os.environ:
            logger = logging.getLogger("torch.__trace")
            logger.addFilter(_refuse)
            runtime.config.add_cleanup(lambda: logger.removeFilter(_refuse))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._history.begin(item.nodeid)


def _refuse(record: logging.LogRecord) -> bool:
    return False
