"""A process that runs tests, and samples cases, as another one orders."""

import contextlib
import traceback
from collections.abc import Callable, Generator, Iterator
from typing import Any, Protocol

import pytest

from ...errors import CaseError, Infeasible, first_line
from ...gate.case_run import CaseRun
from ...measure.case import Case
from ...measure.options import CaseOptions
from ...records.codec import decode
from ...records.result import Result
from ...workers import messages
from ...workers.binaries import project_libraries
from ...workers.messages import Ended
from ...workers.protocol import Fatal, Message, Quit, Ready
from .. import compat
from ..identity import WANTED, device_of, key_of, measures
from ..runtime import Runtime

# These options of pytest and its plugins would write the controller's files, or pick other tests.
_SWITCHED_OFF: dict[str, Any] = {
    **dict.fromkeys(["xmlpath", "htmlpath", "report_log", "log_file", "pastebin", "debug"]),
    **dict.fromkeys(["benchmark_json", "benchmark_save", "benchmark_autosave", "deselect"]),
    **dict.fromkeys(["usepdb", "trace", "lf", "failedfirst", "stepwise", "store_durations"], False),
    **dict.fromkeys(["json_report", "looponfail", "distload", "benchmark_only"], False),
    **dict.fromkeys(["numprocesses", "maxfail", "timeout", "reruns"], 0),
    "dist": "no",
    "tx": [],
    "benchmark_compare": [],
    "benchmark_compare_fail": None,
    "continue_on_collection_errors": True,
}


def switch_off_outputs(config: pytest.Config) -> None:
    options = vars(config.option)
    options |= {name: value for name, value in _SWITCHED_OFF.items() if name in options}


class Connection(Protocol):
    """Where orders come from: a controller, or rank 0 of a torchrun launch."""

    def send(self, message: Message) -> None: ...

    def receive(self) -> Message: ...

    def call_ended(self, ending: Ended) -> None:
        """Tell how the test's call ended, before its teardown begins."""


class Server:
    """Replaces pytest's test loop with one that obeys orders. It judges and reports nothing."""

    def __init__(
        self, runtime: Runtime, channel: Connection, check_imports: Callable[[], str] = lambda: ""
    ) -> None:
        self._runtime, self._channel, self._check_imports = runtime, channel, check_imports
        self._collection_errors: dict[str, str] = {}
        self._collected: list[pytest.Item] = []
        self._reports: list[pytest.TestReport] = []
        self.exit_code: int | None = None
        runtime.serving = True
        if runtime.settings.measure:
            runtime.run_case = self._run_case

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        compat.silence_terminal(session.config)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        """Given fewer files, a plugin that shards would deselect other tests than it did there."""
        self._collected.append(item)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._collection_errors[report.nodeid.partition("::")[0]] = report.longreprtext

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        known = filter(measures, [*self._collected, *session.items])
        items = {(key_of(item), device_of(item)): item for item in known}
        self._verify_imports()
        self._channel.send(Ready(tuple(sorted({*map(key_of, filter(measures, session.items))}))))
        while not isinstance(order := self._channel.receive(), Quit):
            if not isinstance(order, messages.RunTest):
                continue  # left over from a test that this rank has failed
            if order.problem:
                self._channel.send(self._run_problem(session, order.device, order.problem))
            elif item := items.get((order.test, order.device)):
                self._reports, item.stash[WANTED] = [], order.wanted
                compat.run_test(item)
                self._runtime.own_device(device_of(item)).release_memory()
                self._verify_imports()  # a module that it lacked may be why it failed or skipped
                self._channel.send(_ending(self._reports))
            elif error := self._collection_errors.get(order.test.partition("::")[0]):
                self._channel.send(Ended("failed", _last_line(error), error))
            else:
                self._channel.send(Ended("missing"))
        self.exit_code = order.exit_code
        return True

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.exit_code is not None:
            session.exitstatus = self.exit_code

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        self._reports.append(report)
        if report.when == "call" or (report.when == "setup" and not report.passed):
            self._channel.call_ended(_ending(self._reports))
        return report

    def _run_problem(self, session: pytest.Session, device: str, order: dict[str, Any]) -> Ended:
        asked, options = order["problem"], decode(CaseOptions, order["options"])
        try:
            operator = self._runtime.catalogue(session).find(asked["operator"])
            problem = operator.problem(*map(asked.get, ("shapes", "dtype", "params", "group")))
            case = self._runtime.operator_case(device, operator, problem, options)
            self._serve(case, options) if self._runtime.settings.measure else case.run_once()
        except Exception as error:
            return Ended("skipped" if isinstance(error, Infeasible) else "failed", *_texts(error))
        return Ended("passed")

    def _run_case(self, run: CaseRun, keep: Callable[[Result], None]) -> None:
        if result := self._serve(run.case, run.options):
            keep(result)

    def _serve(self, case: Case, options: CaseOptions) -> Result | None:
        """Offer the case, and sample it for as long as the orders say."""
        self._channel.send(messages.Offer(options, case.work))
        order = self._channel.receive()
        if isinstance(order, messages.Open):
            with self._failures_sent(), case.prepared(order.request) as prepared:
                self._verify_imports()
                libraries = project_libraries() if self._runtime.settings.against else ()
                self._channel.send(messages.Opened(prepared.description, libraries))
                while isinstance(order := self._channel.receive(), messages.CaseOrder):
                    self._channel.send(messages.carry_out(order, prepared))
        elif isinstance(order, messages.Advance):
            case.run_once()
        if not isinstance(order, messages.Advance):
            raise RuntimeError("rank 0 ended the test before this case was done")
        return order.result

    @contextlib.contextmanager
    def _failures_sent(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            kind = type(error).__name__ if isinstance(error, CaseError) else ""
            self._channel.send(messages.Failed(kind, *_texts(error)))
            self._channel.receive()
            raise

    def _verify_imports(self) -> None:
        if violation := self._check_imports():
            self._channel.send(Fatal(violation))
            self._channel.receive()  # the controller ends this process


def _texts(error: Exception) -> tuple[str, str]:
    """A summary and a full report."""
    if isinstance(error, CaseError):
        return str(error), str(error)
    return f"it raised {first_line(error)}", traceback.format_exc()


def _ending(reports: list[pytest.TestReport]) -> Ended:
    failed = (report for report in reports if report.failed)
    report = next(failed, None) or next((r for r in reports if not r.passed), None)
    if report is None:
        return Ended("passed")
    if isinstance(report.longrepr, tuple):
        return Ended("skipped", report.longrepr[2].removeprefix("Skipped: "))
    crash = getattr(report.longrepr, "reprcrash", None)
    summary = crash.message.partition("\n")[0] if crash else _last_line(report.longreprtext)
    output = "".join(f"\n--- {title} ---\n{text}" for title, text in reports[-1].sections)
    return Ended("failed", summary, report.longreprtext + output, report.when)


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].removeprefix("E ").strip()
