"""What a pytest process keeps for as long as it runs: its settings, devices and workers."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import cast

import pluggy
import pytest
import torch

from ..comm.world import Membership, World
from ..devices import device_class, heap, open_device, present_devices, register, select_devices
from ..devices.protocol import Device
from ..errors import InputError, first_line
from ..gate.case_run import CaseRun
from ..gate.settings import Settings
from ..measure.case import Case
from ..measure.conditions import Conditions
from ..measure.global_state import threads_set
from ..measure.limit import compute_limit, host_link_limit, memory_limit
from ..measure.observing.compiled import CompileHistory
from ..measure.operator_case import OperatorCase
from ..measure.options import CaseOptions
from ..measure.ranked import RankedCase
from ..ops import Catalogue
from ..ops.operator import Operator
from ..ops.problem import Problem
from ..records.measurement import CaseInfo, Measurement, PeakBandwidth, PeakRate
from ..records.observation import Observation
from ..records.result import Result
from ..store.tuning_table import TuningTable, table_path
from ..workers.caches import CHOICES
from ..workers.pool import Pool
from . import compat
from .configuration import read_settings
from .failures import usage_errors

_RUNTIME = pytest.StashKey["Runtime"]()
_MOST_CPU_RANKS = 256
_NEAR_PEAK, _MOST_RATE_TRIES = 0.97, 3


def register_device_types(hook: pluggy.HookRelay) -> None:
    with usage_errors("pytest_devperf_device_types"):
        for kind in itertools.chain.from_iterable(hook.pytest_devperf_device_types()):
            register(kind)


def _run_once(run: CaseRun, case: Case, keep: Callable[[Result], None]) -> None:
    """Without --devperf, tests are ordinary correctness tests."""
    case.run_once()


class Runtime:
    """The state that the plugin objects of one pytest process share, in any kind of process."""

    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self.config, self.settings = config, settings
        self.run_case = _run_once  # the gate, or a worker's server, replaces it
        self.serving = False  # it runs what another process orders
        self.world: World | None = None  # if this process is a rank
        self.pool = Pool(settings.timeout, self.progress)
        self.notes: list[str] = []  # about the whole run
        self.compile_history = CompileHistory()
        self.imported_threads: Observation | None = None  # known after the collection
        self._devices: dict[str, Device] = {}
        self._limits: dict[tuple[str, str], PeakBandwidth] = {}
        self._rates: dict[tuple[str, str], list[PeakRate | None]] = {}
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

    @functools.cached_property
    def device_names(self) -> list[str]:
        return select_devices(self.settings.device)

    def device(self, name: str) -> Device:
        if name not in self._devices:
            self._devices[name] = device = open_device(name, self.settings.threads)
            device.streams.timeout = self.settings.timeout
            self.config.add_cleanup(device.streams._close)
        return self._devices[name]

    def hand_over(self, session: pytest.Session) -> None:
        """Give up this process's fixtures and cached memory, since workers come next."""
        try:
            compat.tear_down_fixtures(session)
        except Exception as error:
            pytest.exit(
                f"a fixture's teardown raised {first_line(error)}", pytest.ExitCode.TESTS_FAILED
            )
        for device in self._devices.values():
            device.release_memory()

    def device_class(self, name: str, ranks: int = 1) -> str:
        device = self.device(name)
        topology = self.world.topology(ranks) if self.world else f"1x{ranks}"
        return device_class(device) + f"-{device.collective_backend}-{topology}" * (ranks > 1)

    def group_classes(self, name: str) -> set[str]:
        """The classes of all the groups that this run could have on this kind of device."""
        most = _MOST_CPU_RANKS if name == "cpu" else len(self.rank_devices(name))
        sizes = range(2, (self.world.size if self.world else most) + 1)
        return {self.device_class(name, ranks) for ranks in sizes}

    def tuning_table(self, name: str) -> TuningTable:
        path = table_path(Path(self.settings.baselines), self.device_class(name))
        if path not in self._tuning_tables:
            self._tuning_tables[path] = TuningTable.load(path)
        return self._tuning_tables[path]

    def devices_for(self, ranks: int) -> list[str]:
        """The devices that a case runs on, each in turn. A group takes all those of a type."""
        if ranks == 1:
            return self.device_names
        firsts = {name.partition(":")[0]: name for name in reversed(self.device_names)}
        return list(firsts.values())[::-1]

    def rank_devices(self, name: str) -> list[str]:
        """Those of its type that a group gets: the selected ones if there are several, else all."""
        kind = name.partition(":")[0]
        selected = [other for other in self.device_names if other.partition(":")[0] == kind]
        if len(selected) > 1 or kind == "cpu":
            return selected
        return [other for other in present_devices() if other.partition(":")[0] == kind]

    def own_device(self, name: str, ranks: int = 2) -> Device:
        """The device that this process uses for a case on so many ranks."""
        if self.world and ranks > 1 and name != "cpu":
            devices = self.rank_devices(name)
            name = devices[self.world.local_rank % len(devices)]
        return self.device(name)

    def join(self, name: str, ranks: int) -> Membership:
        assert self.world
        return self.world.join(ranks, self.own_device(name))

    def conditions(self, name: str, options: CaseOptions, joined: bool = False) -> Conditions:
        device, comm = self.device(name), None
        if joined and options.group > 1:
            membership = self.join(name, options.group)
            device, comm = cast(Device, membership.device), membership.comm
        threads = torch.get_num_threads()
        own = threads != self.settings.threads
        memory, seconds = self.settings.max_memory, options.max_time or self.settings.max_time
        return Conditions(
            device,
            options,
            threads,
            max_memory=memory,
            comm=comm,
            own_threads=own,
            max_time=seconds,
            compile_history=self.compile_history,
            repeating=compat.logs_uncaptured,
            imported_threads=self.imported_threads,
        )

    def on_ranks(self, case: Case, name: str, ranks: int) -> Case:
        if ranks == 1:
            return case
        return RankedCase(case, self.join(name, ranks).device, not self.settings.link_peak)

    def operator_case(
        self, name: str, operator: Operator, problem: Problem, options: CaseOptions
    ) -> Case:
        case = OperatorCase(operator, problem, self.conditions(name, options, joined=True))
        return self.on_ranks(case, name, options.group)

    def limit(self, name: str, description: CaseInfo) -> PeakBandwidth:
        medium = description.work.medium
        if given := self.settings.given_limit(description.work):
            return given
        if medium == "link" and description.link:
            return description.link
        if (name, medium) not in self._limits:
            self.progress(f"measuring the {medium} of {name}")
            device = self.device(name)
            with threads_set(self.settings.threads), device.selected():
                measure = memory_limit if medium == "memory" else host_link_limit
                self._limits[name, medium] = measure(device)
        return self._limits[name, medium]

    def compute_limit(self, name: str, measurement: Measurement) -> PeakRate | None:
        flops, dtype = measurement.description.work.flops, measurement.description.compute_dtype
        if not (flops and dtype):
            return None
        if given := [rate for rate in self.settings.peak_rates if dtype.startswith(rate.dtype)]:
            return given[0]
        tries = self._rates.setdefault((name, dtype), [])
        best = max(filter(None, tries), key=lambda rate: rate.tflops, default=None)
        # A case that comes near the peak suggests that the machine was slow when that was taken.
        doubtful = best and flops / min(measurement.samples) / 1e12 > _NEAR_PEAK * best.tflops
        if not tries or (doubtful and len(tries) < _MOST_RATE_TRIES):
            with threads_set(self.settings.threads), (device := self.device(name)).selected():
                tries.append(compute_limit(device, dtype))
        return max(filter(None, tries), key=lambda rate: rate.tflops, default=None)

    @functools.cached_property
    def choices(self) -> Path:
        """The folder in which this side's processes share what autotuners have timed."""
        inherited = self.serving and os.environ.get(CHOICES)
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
