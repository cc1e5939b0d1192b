"""What a pytest process keeps for as long as it runs: its settings, devices and workers."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Protocol, cast

import pluggy
import pytest
import torch

from ..calls.compiled import CompileHistory
from ..calls.conditions import Conditions
from ..calls.options import CaseOptions
from ..cases.case import Case
from ..cases.operator_case import OperatorCase
from ..cases.ranked import RankedCase
from ..compat import pytest_internals, virtual_gpu
from ..devices import heap, register
from ..devices.protocol import Device
from ..errors import InputError, first_line
from ..gate.case_run import CaseRun
from ..ops import Catalogue
from ..ops.operator import Operator
from ..ops.problem import Problem
from ..records.observation import Observation
from ..records.origin import Origin
from ..records.result import Result
from ..settings import Settings
from ..store.baselines import BaselineStore
from ..store.tuning_table import TuningTable, table_path
from ..workers.caches import CHOICES
from ..workers.pool import Pool
from .configuration import read_settings
from .device_set import DeviceSet
from .failures import usage_errors
from .limits import Limits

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
        self.limits = Limits(settings, self.devices, self.progress)
        self.pool = Pool(settings.timeout)
        self.runner: CaseRunner = _RunOnce()
        self.serving = False  # it runs what another process orders
        self.notes: list[str] = []  # about the whole run
        self.compile_history = CompileHistory()
        self.imported_threads: Observation | None = None  # known after the collection
        self._store = BaselineStore(Path(settings.baselines))  # for other classes than the run's
        self._tuning_tables: dict[Path, TuningTable] = {}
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

    def tuning_table(self, name: str) -> TuningTable:
        device_class = next(iter(self._real_classes), self.devices.class_of(name))
        path = table_path(Path(self.settings.baselines), device_class)
        if path not in self._tuning_tables:
            self._tuning_tables[path] = TuningTable.load(path)
        return self._tuning_tables[path]

    def winners(self, origin: Origin) -> dict[str, str]:
        """What the autotuners of this case chose on the GPU that the target stands for."""
        with usage_errors():
            entries = [self._store.entries(name).get(origin.key) for name in self._real_classes]
        choices = (entry.trace.choices for entry in entries if entry and entry.trace)
        return next(filter(None, choices), {})

    @functools.cached_property
    def _real_classes(self) -> list[str]:
        return (
            self._store.classes_of(virtual_gpu.target().model) if self.settings.is_virtual else []
        )

    def conditions(self, name: str, options: CaseOptions, joined: bool = False) -> Conditions:
        device = self.devices.open(name)
        comm = None
        if joined and options.group > 1:
            membership = self.devices.join(name, options.group)
            device = cast(Device, membership.device)
            comm = membership.comm
        threads = torch.get_num_threads()
        own = threads != self.settings.threads
        memory = self.settings.max_memory
        seconds = options.max_time or self.settings.max_time
        return Conditions(
            device,
            options,
            threads,
            max_memory=memory,
            comm=comm,
            own_threads=own,
            max_time=seconds,
            target=self.settings.target,
            compile_history=self.compile_history,
            repeating=pytest_internals.logs_uncaptured,
            imported_threads=self.imported_threads,
        )

    def on_ranks(self, case: Case, name: str, ranks: int) -> Case:
        if ranks == 1 or self.settings.is_virtual:
            return case
        return RankedCase(case, self.devices.join(name, ranks).device, not self.settings.link_peak)

    def operator_case(
        self, name: str, operator: Operator, problem: Problem, options: CaseOptions
    ) -> Case:
        case = OperatorCase(operator, problem, self.conditions(name, options, joined=True))
        return self.on_ranks(case, name, options.group)

    @functools.cached_property
    def has_accelerator_baselines(self) -> bool:
        return self._store.has_accelerators()

    @functools.cached_property
    def choices(self) -> Path:
        """The folder in which this side's processes share what autotuners have timed."""
        inherited = os.environ.get(CHOICES) if self.serving else None
        return Path(inherited) if inherited else self.pool.scratch / "choices"

    def catalogue(self, node: pytest.Item | pytest.Collector) -> Catalogue:
        """With the operators of the conftests that apply to this node."""
        added = node.ihook.pytest_devperf_operators(config=self.config)
        try:
            return Catalogue(operator for operators in added for operator in operators)
        except (InputError, TypeError) as error:
            raise InputError(f"pytest_devperf_operators must return Operators: {error}") from None

    def progress(self, message: str) -> None:
        manager = self.config.pluginmanager
        terminal, capture = map(manager.get_plugin, ("terminalreporter", "capturemanager"))
        if terminal and self.settings.measure and self.config.get_verbosity() >= 0:
            with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
                terminal.ensure_newline()
                terminal.write_line(f"devperf: {message}", light=True)
                terminal.flush()
