"""The pytest entry point. It stays light: the engine is imported only when a run needs it."""

import pytest

from . import hookspecs, options
from .fixtures import device_context, devperf, pytest_generate_tests

__all__ = ["device_context", "devperf", "pytest_generate_tests"]

_MARKER = (
    "devperf(tolerance=, min_utilization=, read_bytes=, write_bytes=, flops=, cache=, group=, "
    "name=, max_time=, rerun=): how pytest --devperf measures and judges this test"
)


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    options.declare(parser)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", _MARKER)
    if options.measuring(config) and not config.option.help:
        from .activation import activate

        activate(config)
