"""Workload files and packaged suites as pytest items."""

import abc
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from ...compat import pytest_internals
from ...errors import InputError
from ...ops.problem import Problem
from ...ops.workloads import distinct, read_workload, workload_files
from ...ops.workloads.suites import SUITES
from ...verdicts.baselines.store import WORKLOAD_PREFIX, canonical_key
from ..runtime.case_factory import catalogue_of
from ..runtime.identity import DEVICE, GROUP, KEY, SOURCE
from ..runtime.runtime import Runtime

_PROBLEM = pytest.StashKey[Problem]()


def run_problem(devperf: Any, request: pytest.FixtureRequest) -> None:
    __tracebackhide__ = True
    problem = request.node.stash[_PROBLEM]
    shapes = problem.shapes
    params = problem.params
    if problem.label:
        shapes = ()
        params = {name: value for name, value in params.items() if value is not None}
    devperf.op(problem.operator, shapes, problem.dtype, group=problem.group, **params)


class GeneratedItem(pytest.Function):
    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class _Problems(pytest.File, abc.ABC):
    """Makes a test of each problem on each device."""

    source: str  # the option that collects this

    @abc.abstractmethod
    def problems(self, device: str) -> list[Problem]: ...

    def collect(self) -> Iterator[pytest.Item]:
        devices = Runtime.of(self.config).devices.names
        shared: dict[str, Any] = {}  # finding the fixtures once makes thousands of items quick
        try:
            cases = [(problem, device) for device in devices for problem in self.problems(device)]
        except InputError as error:
            raise self.CollectError(str(error)) from None
        for problem, device in cases:
            if device not in Runtime.of(self.config).devices.of_a_case(problem.group):
                continue
            name = problem.name if len(devices) == 1 else f"{problem.name[:-1]}-{device}]"
            item = GeneratedItem.from_parent(self, name=name, callobj=run_problem, **shared)
            shared = pytest_internals.fixtures_like(item)
            item.stash[_PROBLEM] = problem
            item.stash[DEVICE] = device
            item.stash[KEY] = canonical_key(WORKLOAD_PREFIX + problem.name)
            item.stash[GROUP] = problem.group
            item.stash[SOURCE] = self.source
            yield item


class WorkloadFile(_Problems):
    def problems(self, device: str) -> list[Problem]:
        return read_workload(self.path, catalogue_of(self.session))


class SuiteCollector(_Problems):
    def problems(self, device: str) -> list[Problem]:
        runtime = Runtime.of(self.config)
        suite = SUITES[runtime.settings.suite or ""]
        return distinct(suite.problems(runtime.devices.open(device).cache_bytes, device == "cpu"))


class Workloads:
    """Adds the workload files and the suite that the options name to the collection."""

    def __init__(self, runtime: Runtime) -> None:
        self._config = runtime.config
        self._settings = runtime.settings

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        # Naming any of these is like naming a test file: the default test paths no longer apply.
        option = self._config.option
        named = option.devperf_workload or option.devperf_suite or option.devperf_script
        if named and self._config.args_source != pytest.Config.ArgsSource.ARGS:
            self._config.args = []
        if not Runtime.of(self._config).serving:  # a worker is given the files that it needs
            self._config.args += self._settings.script

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        report = yield
        if isinstance(collector, pytest.Session) and report.passed:
            report.result.extend(self._collectors(collector))
        return report

    def _collectors(self, session: pytest.Session) -> Iterator[_Problems]:
        root = self._config.rootpath
        here = self._config.invocation_params.dir
        given = map(Path, self._settings.workload)
        files = {file: path.parent for path in given for file in workload_files(path)}
        ids: set[str] = set()
        for file, parent in files.items():
            nodeid = file.relative_to(root if file.is_relative_to(root) else parent).as_posix()
            nodeid = file.as_posix() if nodeid in ids else nodeid
            ids.add(nodeid)
            collector: _Problems = WorkloadFile.from_parent(session, path=file, nodeid=nodeid)
            collector.name = file.name  # or -k would match the folders above it
            shown = file.relative_to(here) if file.is_relative_to(here) else file
            collector.source = f"--devperf-workload={shown}"
            yield collector
        suite = self._settings.suite
        if suite:
            collector = SuiteCollector.from_parent(session, path=root / suite, nodeid=suite)
            collector.source = f"--devperf-suite={suite}"
            yield collector
