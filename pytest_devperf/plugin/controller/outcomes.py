"""A test that has ended, and the reports that its cases' verdicts give it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pytest

from ...records.result import Result
from ...reports.explanation import explain
from ...runner.trial import Trial
from ..runtime.failures import GateFailure, PerformanceRegression
from .commands import repeated_arguments


@dataclass
class ItemOutcome:
    """What is known of one test. Its reports are held back until its trials are settled."""

    item: pytest.Item
    trials: list[Trial] = field(default_factory=list)
    reports: list[pytest.TestReport] = field(default_factory=list)
    first_results: list[Result] = field(default_factory=list)  # as the test itself saw them
    raised_in: set[str] = field(default_factory=set)  # the phases that failed, or xfailed
    labels: dict[str, object] = field(default_factory=dict)  # for pytest-benchmark's table
    fault: Result | None = None  # of a virtual GPU, outside any case

    @property
    def settled(self) -> bool:
        return all(trial.settled for trial in self.trials)

    @property
    def results(self) -> list[Result]:
        latest = {trial.run.id: trial.result for trial in self.trials}
        return [latest.get(result.id, result) for result in self.first_results]

    @property
    def failed_by_itself(self) -> bool:
        """Whether the run is red already, with a traceback that must stay in sight."""
        return any(report.failed and report.when in self.raised_in for report in self.reports[:-1])

    @property
    def ran_its_body(self) -> bool:
        """It didn't under --setup-only."""
        return not self.reports[0].passed or self.reports[1].when == "call"

    @property
    def skip_reason(self) -> str | None:
        """Why the test ended early without failing, if it did."""
        for report in self.reports[:-1]:
            if report.skipped and isinstance(report.longrepr, tuple):
                return report.longrepr[2].removeprefix("Skipped: ")
            if report.skipped:
                return f"xfail {getattr(report, 'wasxfail', '')}".strip()
        return None

    def fail(self, results: Sequence[Result]) -> None:
        """Make the call phase fail for these cases, as if the test's body had raised at its end."""
        item = self.item
        setup, *calls, teardown = self.reports
        report = self._report(_failure(results, item.config))
        if not (report.skipped and self._is_expected(results)):
            report.outcome = "failed"
            vars(report).pop("wasxfail", None)
        if calls:
            report.duration = calls[0].duration
            report.start = calls[0].start
            report.sections = calls[0].sections
        if setup.skipped:
            setup.outcome = "passed"
            setup.longrepr = None
            vars(setup).pop("wasxfail", None)
        self.reports = [setup, report, teardown]

    def _is_expected(self, results: Sequence[Result]) -> bool:
        """An xfail mark expects a regression only if it names one, and else excuses no verdict.

        A test that fails as its mark expects can't be recorded, and so it owes no first verdict.
        """
        if all(result.verdict == "regressed" for result in results):
            return any(map(_names_a_regression, self.item.iter_markers("xfail")))
        has_run_before = any(result.baseline or result.ran_before for result in results)
        return "call" in self.raised_in and not has_run_before

    def _report(self, failure: GateFailure) -> pytest.TestReport:
        def call() -> None:
            raise failure

        if isinstance(self.item, pytest.Function):
            self.item.funcargs = {}  # pytest has dropped them, and other plugins look there
        info = pytest.CallInfo.from_call(call, "call")
        report: pytest.TestReport = self.item.ihook.pytest_runtest_makereport(
            item=self.item, call=info
        )
        return report


def _names_a_regression(mark: pytest.Mark) -> bool:
    raises = mark.kwargs.get("raises")
    return PerformanceRegression in (raises if isinstance(raises, tuple) else (raises,))


def _failure(results: Sequence[Result], config: pytest.Config) -> GateFailure:
    arguments = repeated_arguments(config)
    is_whole = arguments == repeated_arguments(config, with_values=True)  # JUnit's file gets this
    message = "\n\n".join(explain(result, arguments if is_whole else None) for result in results)
    if any(result.verdict == "regressed" for result in results):
        return PerformanceRegression(message)
    return GateFailure(message)
