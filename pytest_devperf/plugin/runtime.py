"""What a pytest process keeps for as long as it runs: its settings, devices and workers."""

import contextlib
import functools
from collections.abc import Callable
from typing import Protocol

import pytest

from ..core.errors import InputError
from ..core.measurement import Limit
from ..core.result import Result
from ..core.rows import Work
from ..devices import open_device, select_devices
from ..devices.protocol import Device
from ..gate.settings import Settings
from ..gate.trial import Trial
from ..measure.limit import host_link_limit, memory_limit
from ..measure.state import threads_set
from ..ops import Catalogue
from ..workers.pool import Pool
from .configuration import read_settings

_RUNTIME = pytest.StashKey["Runtime"]()


class Driver(Protocol):
    """What this process does with a case."""

    def run(self, trial: Trial, keep: Callable[[Result], None]) -> None: ...


class RunOnce:
    """Without --devperf, tests are ordinary correctness tests."""

    def run(self, trial: Trial, keep: Callable[[Result], None]) -> None:
        trial.case.run_once()


class Runtime:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self.config, self.settings = config, settings
        self.driver: Driver = RunOnce()
        self.pool = Pool(settings.timeout, self.progress)
        self._devices: dict[str, Device] = {}
        self._limits: dict[tuple[str, bool], Limit] = {}
        config.stash[_RUNTIME] = self
        config.add_cleanup(self.pool.close)

    @staticmethod
    def of(config: pytest.Config) -> "Runtime":
        return config.stash.get(_RUNTIME, None) or Runtime(config, read_settings(config))

    @functools.cached_property
    def device_names(self) -> list[str]:
        return select_devices(self.settings.device)

    def device(self, name: str) -> Device:
        if name not in self._devices:
            self._devices[name] = open_device(name, self.settings.threads)
        return self._devices[name]

    def limit(self, name: str, work: Work) -> Limit:
        over_link = work.bus_factor is not None
        if self.settings.peak and not over_link:
            return self.settings.peak
        if (name, over_link) not in self._limits:
            self.progress(f"measuring the {'host link' if over_link else 'memory'} of {name}")
            device = self.device(name)
            with threads_set(self.settings.threads), device.selected():
                measure = host_link_limit if over_link else memory_limit
                self._limits[name, over_link] = measure(device)
        return self._limits[name, over_link]

    def catalogue(self, node: pytest.Item | pytest.Collector) -> Catalogue:
        """With the operators of the conftests that apply to this node."""
        added = node.ihook.pytest_devperf_operators(config=self.config)
        try:
            return Catalogue(operator for operators in added for operator in operators)
        except (InputError, TypeError) as error:
            raise InputError(f"pytest_devperf_operators must return Operators: {error}") from None

    def progress(self, message: str) -> None:
        manager = self.config.pluginmanager
        terminal, capture = (
            manager.get_plugin("terminalreporter"),
            manager.get_plugin("capturemanager"),
        )
        if terminal and self.settings.measure and self.config.get_verbosity() >= 0:
            with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
                terminal.ensure_newline()
                terminal.write_line(f"devperf: {message}", light=True)
                terminal.flush()
