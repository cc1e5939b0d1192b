"""The controller's run: each test once, then further passes for the cases that are unclear."""

import contextlib
from collections.abc import Callable, Generator
from dataclasses import replace

import pytest

from ... import clock
from ...cases.case import Case
from ...compat import pytest_internals
from ...errors import first_line
from ...records.files.writing import machine_lock
from ...records.finding import VERDICTS
from ...records.result import Result
from ...reports.explanation import explain
from ...runner.case_run import CaseCount, CaseRun
from ...runner.gate import Gate
from ...runner.virtual_faults import with_virtual_cause
from ...runner.workers.remote import RERUN_MARGIN
from ...verdicts.baselines.store import BaselineStore
from ...verdicts.baselines.update import refused
from ...verdicts.checks.selection import FLOORS
from ...verdicts.policy import Policy
from ..runtime.benchmark_table import labels_of
from ..runtime.case_runs import RESULTS, STARTED
from ..runtime.failures import GateFailure, usage_errors
from ..runtime.forking import fork_server
from ..runtime.identity import device_of, group_of, key_of, measures
from ..runtime.runtime import Runtime
from . import junit
from .delivery import CaseResults, Delivery
from .expected import Expected
from .history import GitHistory
from .outcomes import ItemOutcome
from .sides import Sides
from .stale import stored_classes


class Judging:
    """Deselects what measures nothing, installs the gate, and fails tests by their verdicts."""

    def __init__(
        self, runtime: Runtime, expected: Expected, store: BaselineStore, delivery: Delivery
    ) -> None:
        self._runtime = runtime
        self._settings = runtime.settings
        self._sides = Sides.of(runtime)
        self._expected = expected
        self._store = store
        self._delivery = delivery
        self._current: ItemOutcome | None = None
        self._waiting: list[ItemOutcome] = []  # for other processes to measure their cases

    def pytest_sessionstart(self) -> None:
        """Refuse a damaged file now, before anything is measured."""
        if not self._settings.paired:
            with usage_errors():
                for name in stored_classes(self._runtime, self._store):
                    self._store.entries(name)

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        others = [item for item in items if not measures(item)]
        if others:
            self._runtime.config.hook.pytest_deselected(items=others)
            items[:] = filter(measures, items)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        self._install_gate(session)
        try:
            outcome = yield
            self._confirm(session)
        except (session.Failed, session.Interrupted):  # -x, or a plugin that stops the run
            self._confirm(session)
            raise
        finally:
            self._give_up()
        return outcome

    def _install_gate(self, session: pytest.Session) -> None:
        sides = self._sides
        if session.items and not session.config.option.collectonly:
            if sides.base:
                sides.start_base()
            fork_server(session.config).wait_until_idle()
        count = CaseCount(map(key_of, session.items))
        if not sides.base:
            for test, entries in self._expected.entries_by_test.items():
                count.add(test, *(name for _, name in entries))
        head = sides.head_processes
        history = GitHistory(self._runtime, self._store)
        self._gate = Gate(self._store, count, head, sides.base, self._expected.absence, history)
        self._policy = Policy(
            allowed=self._settings.allow,
            recorded=tuple(filter(self._settings.records, VERDICTS)),
            paired=self._settings.paired,
            first_look=self._expected.is_first_look(session.items),
        )
        self._runtime.runner = self

    def run_case(self, run: CaseRun, case: Case, keep: Callable[[Result], None]) -> None:
        assert self._current
        run = replace(run, accepted_factor=self._sides.accepting.factor(run.id, run.origin))
        if self._sides.base:  # it needs room on the same device
            self._runtime.devices.release_memory()
        trial = self._gate.begin(run, case, keep)
        if trial:
            self._current.trials.append(trial)

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_runtest_protocol")
    def pytest_around_a_test(self, item: pytest.Item) -> Generator[None, object, object]:
        """What is done here lies outside a test's time-out."""
        with self._device_locks(item):
            if self._needs_a_peak(item):
                self._runtime.limits.measure_ahead(device_of(item))
            item.stash[STARTED] = clock.now()
            outcome = ItemOutcome(item)
            self._current = outcome
            handled = yield
            self._current = None
            self._complete(outcome)
            if outcome.settled:
                self._report(outcome)
            else:
                self._waiting.append(outcome)
                if _needs_verdicts_at_once(item.config):
                    self._confirm(item.session)
            return handled

    def _needs_a_peak(self, item: pytest.Item) -> bool:
        """A case that is timed in this process does, unless it keeps its baseline's."""
        settings = self._settings
        if settings.target or group_of(item) > 1:
            return False
        if settings.paired or settings.accepts_drops:
            return True
        return key_of(item) not in self._expected.entries_by_test

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool:
        """It comes before any plugin that reruns a test, which would keep the luckiest verdict."""
        assert self._current
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        self._current.reports = pytest_internals.run_unreported(item, nextitem)
        return True

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        """If workers come next, tear all down now, so that an error belongs to this test."""
        try:
            return (yield)
        finally:
            outcome = self._current
            if outcome and not outcome.settled and _needs_verdicts_at_once(item.config):
                pytest_internals.tear_down_fixtures(item.session)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.excinfo and isinstance(call.excinfo.value, GateFailure):
            report.longrepr = call.excinfo.getrepr(style="value", chain=False)
            assert report.longrepr.reprcrash  # in CI, pytest's last lines would repeat it whole
            report.longrepr.reprcrash.message = first_line(call.excinfo.value)
        if self._current and call.excinfo and not call.excinfo.errisinstance(pytest.skip.Exception):
            self._current.raised_in.add(call.when)
            self._explain_failure(self._current, call.excinfo.value, report)
        return report

    def _explain_failure(
        self, outcome: ItemOutcome, error: BaseException, report: pytest.TestReport
    ) -> None:
        """A test may meet a virtual GPU's fault before its case, as in a warm-up."""
        if self._settings.is_virtual and report.failed and report.when != "teardown":
            outcome.fault = with_virtual_cause(self._expected.failed(outcome.item), error)
            if outcome.fault:
                report.longrepr = explain(outcome.fault)

    def _device_locks(self, item: pytest.Item) -> contextlib.ExitStack:
        """Under xdist, tests on one device take turns."""
        with contextlib.ExitStack() as locks:
            xdist = getattr(item.config, "workerinput", None)
            if xdist:
                name = device_of(item)
                for device in (
                    self._runtime.devices.of_a_group(name) if group_of(item) > 1 else [name]
                ):
                    locks.enter_context(machine_lock(f"{xdist['testrunuid']} {device}"))
            return locks.pop_all()

    def _complete(self, outcome: ItemOutcome) -> None:
        """Take the test's results over, and add the cases that it never got to."""
        item = outcome.item
        outcome.first_results = list(item.stash.get(RESULTS, []))
        outcome.labels = labels_of(item)
        item.stash[RESULTS] = []
        if outcome.failed_by_itself:
            outcome.first_results = outcome.first_results or [
                outcome.fault or self._expected.failed(item)
            ]
        elif outcome.ran_its_body:
            allowance = RERUN_MARGIN * (clock.now() - item.stash[STARTED])
            outcome.first_results += self._expected.unreached(
                item, outcome.first_results, outcome.trials, outcome.skip_reason, allowance
            )

    def _confirm(self, session: pytest.Session) -> None:
        if not self._waiting:
            return
        self._runtime.hand_over(session)
        trials = [trial for outcome in self._waiting for trial in outcome.trials]
        self._gate.confirm(trials, self._runtime.progress)
        while self._waiting:
            self._report(self._waiting.pop(0), announce=True)

    def _give_up(self) -> None:
        """Report the tests that still wait when the run is interrupted."""
        while self._waiting:
            outcome = self._waiting.pop(0)
            for trial in outcome.trials:
                if not trial.settled:
                    trial.interrupt()
            self._report(outcome, announce=True)

    def _report(self, outcome: ItemOutcome, announce: bool = False) -> None:
        item = outcome.item
        results = list(map(self._policy.applied, outcome.results))
        failing = list(filter(self._policy.fails, results))
        if failing and not outcome.failed_by_itself:
            outcome.fail(failing)
        if results:
            results = [self._with_fitness(result, bool(outcome.raised_in)) for result in results]
            junit.add_to_test(item.config, outcome.reports[-1], results)
            self._delivery.send(outcome.reports[-1], CaseResults(results, outcome.labels))
        if announce:
            item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for report in outcome.reports:
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)

    def _with_fitness(self, result: Result, test_failed: bool) -> Result:
        """A case can become a baseline only if its test is sound, which the teardown decides."""
        if not result.measurement or (result.recordable and not test_failed):
            return result
        if not self._settings.records(result.verdict):
            return refused(result, "")
        if test_failed:
            return refused(result, "its test failed")
        floors = [FLOORS[each.check] for each in result.failures if each.check in FLOORS]
        if floors:
            return refused(result, f"it is below {' and '.join(floors)}")
        if any(finding.kind == "cannot run" for finding in result.findings):
            return refused(result, f"it can't run on {result.origin.target}")
        if result.measurement.description.doubt:
            return refused(result, "its work can't be judged")
        if result.measurement.drift:
            return refused(result, "its repeats do other work than its first call")
        return refused(result, "one of its checks couldn't be measured")


def _needs_verdicts_at_once(config: pytest.Config) -> bool:
    """-x must stop at the first failure, and xdist takes a test's reports only while it runs."""
    stops_early = config.getoption("maxfail") or config.getoption("stepwise", False)
    return bool(stops_early) or hasattr(config, "workerinput")
