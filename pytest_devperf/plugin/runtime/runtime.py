"""What a pytest process keeps for as long as it runs: its settings, devices and workers."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import pluggy
import pytest

from ...cases.case import Case
from ...compat import pytest_internals
from ...devices import heap, register
from ...errors import first_line
from ...records.result import Result
from ...runner.case_run import CaseRun
from ...runner.settings import Settings
from ...runner.workers.pool import Pool
from ...runner.workers.protocol import CHOICES
from ...verdicts.baselines.store import BaselineStore
from .case_factory import CaseFactory
from .configuration import read_settings
from .device_set import DeviceSet
from .failures import usage_errors
from .peaks import DevicePeaks
from .tunings import Tunings

_RUNTIME = pytest.StashKey["Runtime"]()


def register_device_types(hook: pluggy.HookRelay) -> None:
    with usage_errors("pytest_devperf_device_types"):
        for kind in itertools.chain.from_iterable(hook.pytest_devperf_device_types()):
            register(kind)


class CaseRunner(Protocol):
    """What a process does with a test's case.

    The controller's is `session.judging`, which gates it. A worker's is `roles.worker.server`,
    which measures it as ordered.
    """

    def run_case(self, run: CaseRun, case: Case, keep: Callable[[Result], None]) -> None: ...


class _RunOnce:
    """Without --devperf, tests are ordinary correctness tests."""

    def run_case(self, run: CaseRun, case: Case, keep: Callable[[Result], None]) -> None:
        case.run_once()


class Runtime:
    """The state that the plugin objects of one pytest process share, in any kind of process."""

    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self.config = config
        self.settings = settings
        self.devices = DeviceSet(settings, config.add_cleanup)
        self.limits = DevicePeaks(settings, self.devices, self.progress)
        self.cases = CaseFactory(settings, self.devices)
        self.tunings = Tunings(settings, self.devices)
        self.pool = Pool(settings.timeout)
        self.runner: CaseRunner = _RunOnce()
        self.serving = False  # it runs what another process orders
        self.notes: list[str] = []  # about the whole run
        config.stash[_RUNTIME] = self
        config.add_cleanup(heap.restore)
        config.add_cleanup(self.pool.close)

    @staticmethod
    def of(config: pytest.Config) -> "Runtime":
        if _RUNTIME not in config.stash:
            register_device_types(config.hook)
            Runtime(config, read_settings(config))
        return config.stash[_RUNTIME]

    def hand_over(self, session: pytest.Session) -> None:
        """Give up this process's fixtures and cached memory, since workers come next."""
        try:
            pytest_internals.tear_down_fixtures(session)
        except Exception as error:
            pytest.exit(
                f"a fixture's teardown raised {first_line(error)}", pytest.ExitCode.TESTS_FAILED
            )
        self.devices.release_memory()

    @functools.cached_property
    def has_accelerator_baselines(self) -> bool:
        return BaselineStore(Path(self.settings.baselines)).has_accelerators()

    @functools.cached_property
    def choices(self) -> Path:
        """The folder in which this side's processes share what autotuners have timed."""
        inherited = os.environ.get(CHOICES) if self.serving else None
        return Path(inherited) if inherited else self.pool.scratch / "choices"

    def progress(self, message: str) -> None:
        manager = self.config.pluginmanager
        terminal, capture = map(manager.get_plugin, ("terminalreporter", "capturemanager"))
        if terminal and self.settings.measure and self.config.get_verbosity() >= 0:
            with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
                terminal.ensure_newline()
                terminal.write_line(f"devperf: {message}", light=True)
                terminal.flush()
