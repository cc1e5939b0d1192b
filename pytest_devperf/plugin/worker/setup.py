"""Configuring a worker's pytest run."""

import os
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from ...devices.ranks.world import World
from ...records.codec import decode
from ...runner.base.redirection import Redirection
from ...runner.settings import Settings
from ...runner.workers.protocol import WORKER_PLUGIN, Start
from ..runtime.runtime import Runtime, register_device_types
from .channel import Channel
from .server import Server, switch_off_outputs
from .session_hooks import SessionHooks


class WorkerSetup:
    """Changes a copy of the controller's run so that it collects, then waits for orders."""

    __name__ = WORKER_PLUGIN  # as pytest registers it

    def __init__(self, channel: Channel, start: Start, redirection: Redirection | None) -> None:
        self._channel = channel
        self._start = start
        self._redirection = redirection
        self._environment = dict(os.environ)  # before any of the project's code has run

    def pytest_addoption(self, parser: pytest.Parser) -> None:
        """A worker overrides this key, which is unknown under `-p no:cacheprovider`."""
        parser.addini("cache_dir", "Cache directory path", default=".pytest_cache")

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Generator[None, None, None]:
        early_config.known_args_namespace.cov_source = []  # a tracer would spoil the timings
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        start = self._start
        home = Path(start.home)
        rank = start.rank
        size = start.size
        switch_off_outputs(config)
        SessionHooks(config, start.home, start.side.own_folders if start.side else ()).guard()
        config.option.basetemp = str(home / f"tmp{rank}")
        config.option.pyargs = False
        folders = [path for path in start.searched if Path(path).exists()]
        files = [path for path in map(Path, start.files) if path.exists()]
        config.args = folders + [str(f) for f in files if not any(map(f.is_relative_to, folders))]
        config.args_source = pytest.Config.ArgsSource.ARGS

        # It uses the controller's settings: the base's ini file must not change the measuring.
        without_workloads: dict[str, Any] = {"workload": [], "suite": None} if size > 1 else {}
        register_device_types(config.hook)
        runtime = Runtime(config, decode(Settings, start.settings | without_workloads))
        config.option.devperf = runtime.settings.measure
        if size > 1:
            runtime.devices.world = World.of_workers(home, rank, size, runtime.settings.timeout)
        check = self._redirection.violation if self._redirection else lambda: ""
        config.pluginmanager.register(Server(runtime, self._channel, check, self._environment))
        return (yield)
