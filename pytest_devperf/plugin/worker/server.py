"""A process that runs tests, and samples cases, as another one orders."""

import contextlib
import os
import traceback
from collections.abc import Callable, Generator, Iterator
from typing import Any, Protocol

import pytest
from _pytest.config import create_terminal_writer
from _pytest.runner import runtestprotocol

from ...errors import CaseError, Infeasible, first_line
from ...gate.case_run import CaseRun
from ...measure.case import Case
from ...measure.options import CaseOptions
from ...measure.prepared import PreparedCase, Request
from ...records.codec import decode, encode
from ...records.result import Result
from ..identity import device_of, key_of, measures
from ..ranks.leader import Follower
from ..runtime import Runtime

# Options of pytest and of common plugins that would write the parent's files, or pick other tests.
_SWITCHED_OFF: dict[str, Any] = {
    **dict.fromkeys(["xmlpath", "htmlpath", "report_log", "log_file", "pastebin", "debug"]),
    **dict.fromkeys(["benchmark_json", "benchmark_save", "benchmark_autosave", "deselect"]),
    **dict.fromkeys(["usepdb", "trace", "lf", "failedfirst", "stepwise"], False),
    **dict.fromkeys(["json_report", "looponfail", "distload", "benchmark_only"], False),
    **dict.fromkeys(["numprocesses", "maxfail", "timeout", "reruns"], 0),
    "dist": "no",
    "tx": [],
    "benchmark_compare": [],
    "benchmark_compare_fail": None,
    "continue_on_collection_errors": True,
}
_SAMPLING: dict[str, Callable[[PreparedCase, dict[str, Any]], Any]] = {
    "block": lambda prepared, order: prepared.block(),
    "turn": lambda prepared, order: prepared.turn(order["core"], order["batches"]),
    "details": lambda prepared, order: prepared.details(),
    "profile": lambda prepared, order: prepared.save_profile(order["path"]),
}


def switch_off_outputs(config: pytest.Config) -> None:
    options = vars(config.option)
    options |= {name: value for name, value in _SWITCHED_OFF.items() if name in options}


class Orders(Protocol):
    def send(self, event: str, **fields: Any) -> None: ...

    def receive(self) -> dict[str, Any]: ...


class Server:
    def __init__(
        self, runtime: Runtime, line: Orders, check_imports: Callable[[], str] = lambda: ""
    ) -> None:
        self._runtime, self._line, self._check_imports = runtime, line, check_imports
        self._collection_errors: dict[str, str] = {}
        self._reports: list[pytest.TestReport] = []
        self.exit_code: int | None = None
        runtime.serving = True
        if runtime.settings.measure:
            runtime.driver = self

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        """Only the process that gives the orders reports."""
        if terminal := session.config.pluginmanager.get_plugin("terminalreporter"):
            nowhere = open(os.devnull, "w", encoding="utf-8")  # noqa: PTH123, SIM115
            session.config.add_cleanup(nowhere.close)
            terminal._tw = create_terminal_writer(session.config, nowhere)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._collection_errors[report.nodeid.partition("::")[0]] = report.longreprtext

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items = {(key_of(item), device_of(item)): item for item in filter(measures, session.items)}
        self._verify_imports()
        self._line.send("ready", tests=sorted({key for key, _ in items}))
        while (order := self._line.receive())["do"] != "quit":
            if order["do"] != "run":
                continue  # left over from a test that this rank has failed
            if order["problem"]:
                self._run_problem(session, order)
            elif item := items.get((order["test"], order["device"])):
                self._run_test(item)
            elif error := self._collection_errors.get(order["test"].partition("::")[0]):
                self._line.send("done", outcome="failed", summary=_last_line(error), report=error)
            else:
                self._line.send("done", outcome="missing")
        self.exit_code = order.get("exit_code", 0)
        return True

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.exit_code is not None:
            session.exitstatus = self.exit_code

    def _run_test(self, item: pytest.Item) -> None:
        # Module and session fixtures stay up until a test comes that doesn't need them.
        item.session._setupstate.teardown_exact(item)
        item._report_sections.clear()
        self._reports = []
        runtestprotocol(item, log=False, nextitem=item.parent)  # type: ignore[arg-type]
        self._runtime.own_device(device_of(item)).release_memory()
        self._line.send("done", **_ending(self._reports))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        self._reports.append(report)
        last_before_teardown = report.when == "call" or (
            report.when == "setup" and not report.passed
        )
        if last_before_teardown and isinstance(self._line, Follower):
            self._line.send("called", **_ending(self._reports))  # rank 0 waits for it in its call
        return report

    def _run_problem(self, session: pytest.Session, order: dict[str, Any]) -> None:
        asked, options = (
            order["problem"]["problem"],
            decode(CaseOptions, order["problem"]["options"]),
        )
        try:
            operator = self._runtime.catalogue(session).find(asked["operator"])
            problem = operator.problem(
                asked["shapes"], asked["dtype"], asked["params"], asked["group"]
            )
            case = self._runtime.operator_case(order["device"], operator, problem, options)
            self._serve(case, options) if self._runtime.settings.measure else case.run_once()
        except Exception as error:
            failed = not isinstance(error, Infeasible)
            self._line.send("done", outcome="failed" if failed else "skipped", **_described(error))
        else:
            self._line.send("done", outcome="passed")

    def run(self, trial: CaseRun, keep: Callable[[Result], None]) -> None:
        if result := self._serve(trial.case, trial.options):
            keep(result)

    def _serve(self, case: Case, options: CaseOptions) -> Result | None:
        """Offer the case, and sample it for as long as the orders say."""
        self._line.send("case", options=encode(options), work=encode(case.work))
        order = self._line.receive()
        if order["do"] == "open":
            with (
                self._failures_told(),
                case.prepared(decode(Request, order["request"])) as prepared,
            ):
                self._verify_imports()
                self._line.send("opened", description=encode(prepared.description))
                while (order := self._line.receive())["do"] in _SAMPLING:
                    self._line.send("answer", value=encode(_SAMPLING[order["do"]](prepared, order)))
        elif order["do"] == "advance":
            case.run_once()
        if order["do"] != "advance":
            raise RuntimeError("rank 0 ended the test before this case was done")
        return decode(Result, order["result"]) if order.get("result") else None

    @contextlib.contextmanager
    def _failures_told(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            kind = type(error).__name__ if isinstance(error, CaseError) else "Raised"
            self._line.send("failed", kind=kind, **_described(error))
            self._line.receive()
            raise

    def _verify_imports(self) -> None:
        if violation := self._check_imports():
            self._line.send("fatal", message=violation)
            self._line.receive()  # the parent ends this process


def _described(error: Exception) -> dict[str, str]:
    if isinstance(error, CaseError):
        return {"summary": str(error), "report": str(error)}
    return {"summary": f"it raised {first_line(error)}", "report": traceback.format_exc()}


def _ending(reports: list[pytest.TestReport]) -> dict[str, Any]:
    failed = (report for report in reports if report.failed)
    report = next(failed, None) or next((r for r in reports if not r.passed), None)
    if report is None:
        return {"outcome": "passed"}
    if isinstance(report.longrepr, tuple):
        return {"outcome": "skipped", "summary": report.longrepr[2].removeprefix("Skipped: ")}
    crash = getattr(report.longrepr, "reprcrash", None)
    output = "".join(f"\n--- {title} ---\n{text}" for title, text in reports[-1].sections)
    return {
        "outcome": "failed",
        "when": report.when,
        "summary": crash.message.partition("\n")[0] if crash else _last_line(report.longreprtext),
        "report": report.longreprtext + output,
    }


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].removeprefix("E ").strip()
