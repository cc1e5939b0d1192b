"""The process that runs the tests: it picks them, gives them the gate, and fails them."""

import contextlib
import dataclasses
import time
from collections.abc import Generator

import pytest

from ...devices import device_class
from ...errors import InputError
from ...files.writing import machine_lock
from ...gate.gate import Gate
from ...gate.paired import PairedGate
from ...gate.stored import StoredGate
from ...measure import tracers
from ...records.result import Result
from ...reports.explanation import explain
from ...reports.figures import figures
from ...store.baselines import BaselineStore
from ..benchmark.table import labels_of
from ..case_runs import RESULTS, STARTED
from ..failures import GateFailure, PerformanceRegression
from ..identity import device_of, group_of, measures
from ..runtime import Runtime
from .commands import repeated_arguments
from .delivery import CaseResults, Delivery
from .targets import Targets

_FAILED_BY_ITSELF = pytest.StashKey[bool]()


class Judging:
    def __init__(
        self, runtime: Runtime, sides: Targets, store: BaselineStore, delivery: Delivery
    ) -> None:
        self._runtime, self._sides, self._settings = runtime, sides, runtime.settings
        self._store, self._delivery = store, delivery

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        """What would waste the run is refused before anything is measured."""
        option = session.config.getoption  # under xdist, pytest-cov starts tracing after this
        covered = option("cov_source", None) and not option("no_cov", False)
        tracer = "coverage" if covered else tracers.active_tracer()
        if self._settings.update and tracer:
            raise pytest.UsageError(
                f"--devperf-update: a tracer ({tracer}) slows Python code, so no baseline is "
                "recorded under it. Run without it, as with --no-cov"
            )
        if self._settings.paired:
            return
        try:
            for name in self._runtime.device_names:
                for stored in self._store.classes(like=device_class(self._runtime.device(name))):
                    self._store.entries(stored)
        except InputError as error:
            raise pytest.UsageError(str(error)) from None

    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        if others := [item for item in items if not measures(item)]:
            config.hook.pytest_deselected(items=others)
            items[:] = filter(measures, items)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        runtime, settings = self._runtime, self._settings
        if session.items and not (session.config.option.collectonly or session.testsfailed):
            self._sides.prepare_base()
        gate: Gate
        if settings.paired:
            gate = PairedGate(settings, runtime.pool, self._sides.head, self._sides.base)
        else:
            gate = StoredGate(settings, runtime.pool, self._sides.head, self._store)
        gate.case_count = len(session.items)
        runtime.driver = gate
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)  # waiting is outside a test's time-out
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        with contextlib.ExitStack() as locks:
            if xdist := getattr(item.config, "workerinput", None):
                name = device_of(item)
                for device in self._runtime.rank_devices(name) if group_of(item) > 1 else [name]:
                    locks.enter_context(machine_lock(f"{xdist['testrunuid']} {device}"))
            item.stash[STARTED] = time.monotonic()
            item.stash[_FAILED_BY_ITSELF] = False
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        try:
            yield
        except pytest.skip.Exception:  # a later case's skip doesn't excuse an earlier one
            self._raise_failures(item)
            raise
        except BaseException:
            item.stash[_FAILED_BY_ITSELF] = True
            raise
        self._raise_failures(item)

    def _raise_failures(self, item: pytest.Item) -> None:
        __tracebackhide__ = True
        failed = list(filter(self._fails, item.stash.get(RESULTS, [])))
        if failed:
            arguments = repeated_arguments(item.config)
            regressed = any(result.verdict == "regressed" for result in failed)
            message = "\n\n".join(explain(result, arguments) for result in failed)
            raise (PerformanceRegression if regressed else GateFailure)(message) from None

    def _fails(self, result: Result) -> bool:
        if result.verdict in ("new", "inconclusive"):
            return self._settings.strict and not self._settings.records(result.verdict)
        return result.verdict in ("regressed", "error")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.failed and call.excinfo and isinstance(call.excinfo.value, GateFailure):
            report.longrepr = call.excinfo.getrepr(style="value", chain=False)
        if call.when == "setup" and call.excinfo:
            item.stash[_FAILED_BY_ITSELF] = True
        if call.when == "teardown" and RESULTS in item.stash:
            results = item.stash[RESULTS]
            del item.stash[RESULTS]
            if call.excinfo or item.stash[_FAILED_BY_ITSELF]:
                results = [dataclasses.replace(result, recordable=False) for result in results]
            report.user_properties += [pair for result in results for pair in _properties(result)]
            self._delivery.send(report, CaseResults(results, labels_of(item)))
        return report


def _properties(result: Result) -> list[tuple[str, object]]:
    """For JUnit XML."""
    prefix = ".".join(filter(None, ["devperf", result.origin.name]))
    values = {"verdict": result.verdict, "reason": result.reason, **figures(result)}
    return [(f"{prefix}.{name}", value) for name, value in values.items() if value is not None]
