"""Turning verdicts into test outcomes."""

import contextlib
from collections.abc import Generator

import pytest

from ... import clock
from ...files.writing import machine_lock
from ...gate.case_count import CaseCount
from ...gate.fresh import FreshProcesses
from ...gate.gate import Gate
from ...gate.renames import Renames
from ...gate.update import refused
from ...measure import tracers
from ...records.result import Result
from ...reports.explanation import explain
from ...store.baselines import BaselineStore, possible_tests
from ..benchmark.table import labels_of
from ..case_runs import RESULTS, STARTED
from ..failures import GateFailure, PerformanceRegression, usage_errors
from ..forking import fork_server
from ..identity import device_of, group_of, key_of, may_rerun, measures
from ..runtime import Runtime
from . import junit
from .commands import repeated_arguments
from .delivery import CaseResults, Delivery
from .stale import StaleEntries, stored_classes
from .targets import Targets

_FAILED_BY_ITSELF = pytest.StashKey[bool]()


class Judging:
    """Deselects what measures nothing, installs the gate, and fails tests by their verdicts."""

    def __init__(
        self, runtime: Runtime, stale: StaleEntries, store: BaselineStore, delivery: Delivery
    ) -> None:
        self._stale = stale
        self._runtime, self._settings = runtime, runtime.settings
        self._targets = Targets.of(runtime)
        self._store, self._delivery = store, delivery

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        """Refuse a tracer or a damaged file now, before anything is measured."""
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
        with usage_errors():
            for name in stored_classes(self._runtime, self._store):
                self._store.entries(name)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        if others := [item for item in items if not measures(item)]:
            self._runtime.config.hook.pytest_deselected(items=others)
            items[:] = filter(measures, items)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        runtime, settings, targets = self._runtime, self._settings, self._targets
        base = targets.base() if settings.paired else None
        if (
            base
            and session.items
            and not (session.config.option.collectonly or session.testsfailed)
        ):
            targets.prepare(base)
        if session.items:
            fork_server(runtime.config).wait_until_idle()
        count = CaseCount(map(key_of, session.items))
        for name in () if settings.paired else stored_classes(runtime, self._store):
            for key in self._store.entries(name):
                for test, case in possible_tests(key):
                    count.add(test, case)
        head = FreshProcesses(runtime.pool, targets.head)
        tests = {(key_of(item), group_of(item)): may_rerun(item) for item in session.items}
        renames = Renames(self._store, head, lambda keys: self._stale.gone(keys, (), ()), tests)
        runtime.run_case = Gate(self._store, count, head, base, renames).run
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)  # waiting is outside a test's time-out
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        with contextlib.ExitStack() as locks:
            if xdist := getattr(item.config, "workerinput", None):
                name = device_of(item)
                for device in self._runtime.rank_devices(name) if group_of(item) > 1 else [name]:
                    locks.enter_context(machine_lock(f"{xdist['testrunuid']} {device}"))
            item.stash[STARTED] = clock.now()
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
            if self._settings.records(result.verdict):  # it fails only if it can't be recorded
                return bool(result.measurement and result.measurement.drift)
            return self._settings.strict
        if result.verdict == "regressed":  # if recording it fails, the whole run will
            return not (self._settings.accepts_drops and result.recordable)
        return result.verdict == "error"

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
            failed = bool(call.excinfo or item.stash[_FAILED_BY_ITSELF])
            results = [self._with_fitness(result, failed) for result in results]
            junit.add_to_test(item.config, report, results)
            self._delivery.send(report, CaseResults(results, labels_of(item)))
        return report

    def _with_fitness(self, result: Result, test_failed: bool) -> Result:
        """A case can become a baseline only if its test is sound, which the teardown decides."""
        if not result.measurement or (result.recordable and not test_failed):
            return result
        floors = " and ".join(result.failed_floors)
        cause = f"it is below {floors}" if floors else "it ran under a tracer"
        cause = (
            "its repeats do other work than its first call" if result.measurement.drift else cause
        )
        cause = "its test failed" if test_failed else cause
        return refused(result, cause if self._settings.records(result.verdict) else "")
