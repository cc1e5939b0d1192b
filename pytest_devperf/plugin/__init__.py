"""The pytest entry point. It stays light: the engine is imported only when a run needs it."""

import pytest

from .. import clock  # noqa: F401 - before a conftest can freeze the time
from ..gc_pause import imports_frozen
from . import hookspecs
from .fixtures import comm, device_context, devperf, pytest_generate_tests, stream, streams
from .runtime import environment, options

__all__ = ["comm", "device_context", "devperf", "pytest_generate_tests", "stream", "streams"]

_MARKER = (
    "devperf(tolerance=, min_utilization=, read_bytes=, write_bytes=, flops=, cache=, group=, "
    "collective=, name=, max_time=, rerun=, graph=, memory_tolerance=, restore=, checks=, "
    "reference=, mode=, min_speedup=, rtol=, atol=, tokens=, samples=, step=, ranks=): "
    "how pytest --devperf measures and judges this test"
)


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    environment.remember(pluginmanager)
    options.declare(parser)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    """Before a conftest can import the project."""
    serving = early_config.pluginmanager.has_plugin("devperf-worker")
    names = options.early_value(early_config, "devperf_target").lower().replace(",", " ").split()
    gpus = [name for name in names if name != "cpu"]
    is_paired = bool(options.early_value(early_config, "devperf_against"))
    has_scripts = bool(options.early_value(early_config, "devperf_script"))
    is_a_copy = False
    # A training script saves checkpoints, and a gate must not overwrite the real ones.
    if (gpus or (names and has_scripts)) and not early_config.known_args_namespace.help:
        from ..records.files.folders import throwaway

        is_a_copy = bool(throwaway())
        if not is_a_copy:
            _hand_over_to_a_copy(early_config, args)
            return
    if gpus and is_a_copy:
        from .runtime.targets import install_virtual_gpu

        install_virtual_gpu(early_config, gpus[0])
    if not serving and (is_paired or is_a_copy):
        from .controller.clones import redirect_to_own_tree

        redirect_to_own_tree(early_config, is_paired)


def _hand_over_to_a_copy(early_config: pytest.Config, args: list[str]) -> None:
    """This process then loads no conftest, and so can't parse the options that one adds."""
    from .sandbox.run import Sandbox

    early_config.pluginmanager.register(Sandbox(early_config), "devperf-sandbox")
    early_config.known_args_namespace.noconftest = True
    args.clear()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", _MARKER)
    if options.measuring(config) and not config.option.help:
        from .runtime.forking import start_early

        start_early(config)
        with imports_frozen():
            from .activation import activate  # which imports torch

        activate(config)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """A test on a group gets its ranks with or without --devperf."""
    if any("group" in marker.kwargs for item in items for marker in item.iter_markers("devperf")):
        from .activation import ranks_plugin

        ranks_plugin(config)
