"""Turning a worker's pytest run from a copy of its parent's into one that serves it."""

from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from ...comm.world import World
from ...gate.settings import Settings
from ...records.codec import decode
from ..runtime import Runtime, register_device_types
from ..session.head_start import WORKER_PLUGIN
from .channel import Channel
from .imports import Redirection
from .server import Server, switch_off_outputs


class Worker:
    __name__ = WORKER_PLUGIN  # as pytest registers it

    def __init__(
        self, line: Channel, briefing: dict[str, Any], redirection: Redirection | None
    ) -> None:
        self._line, self._briefing, self._redirection = line, briefing, redirection

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config
    ) -> Generator[None, None, None]:
        early_config.known_args_namespace.cov_source = []  # a tracer would spoil the timings
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        briefing = self._briefing
        home, rank, size = Path(briefing["home"]), briefing["rank"], briefing["size"]
        switch_off_outputs(config)
        config.option.basetemp, config.option.pyargs = str(home / f"tmp{rank}"), False
        folders = [path for path in briefing.get("searched", ()) if Path(path).exists()]
        files = [path for path in map(Path, briefing["files"]) if path.exists()]
        config.args = folders + [str(f) for f in files if not any(map(f.is_relative_to, folders))]
        config.args_source = pytest.Config.ArgsSource.ARGS

        # The parent's settings: the base's ini file must not change how a case is measured.
        without_workloads: dict[str, Any] = {"workload": [], "suite": None} if size > 1 else {}
        register_device_types(config.hook)
        runtime = Runtime(config, decode(Settings, briefing["settings"] | without_workloads))
        config.option.devperf = runtime.settings.measure
        if size > 1:
            runtime.world = World.of_workers(home, rank, size, runtime.settings.timeout)
        check = self._redirection.violation if self._redirection else lambda: ""
        config.pluginmanager.register(Server(runtime, self._line, check))
        return (yield)
