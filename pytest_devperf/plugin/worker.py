"""The plugin inside a worker process. It runs tests, and samples cases, as its parent orders."""

import contextlib
import traceback
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import pytest
from _pytest.runner import runtestprotocol

from ..core.codec import decode, encode
from ..core.errors import CaseError, first_line
from ..core.result import Result
from ..core.subject import Request, Subject
from ..gate.settings import Settings
from ..gate.trial import Trial
from ..workers.imports import Redirection
from ..workers.line import Line
from .activation import WORKER_PLUGIN
from .identity import device_of, key_of
from .judging import measures
from .runtime import Runtime

# Options of pytest and of common plugins that would write the parent's files, or pick other tests.
_SWITCHED_OFF: dict[str, Any] = {
    **dict.fromkeys(["xmlpath", "htmlpath", "report_log", "log_file", "pastebin", "debug"]),
    **dict.fromkeys(["benchmark_json", "benchmark_save", "benchmark_autosave", "deselect"]),
    **dict.fromkeys(["usepdb", "trace", "pyargs", "lf", "failedfirst", "stepwise"], False),
    **dict.fromkeys(["json_report", "looponfail", "distload", "benchmark_only"], False),
    **dict.fromkeys(["numprocesses", "maxfail", "timeout", "reruns"], 0),
    "dist": "no",
    "tx": [],
    "benchmark_compare": [],
    "benchmark_compare_fail": None,
    "continue_on_collection_errors": True,
}


class Worker:
    __name__ = WORKER_PLUGIN

    def __init__(
        self, line: Line, briefing: dict[str, Any], redirection: Redirection | None
    ) -> None:
        self._line, self._briefing, self._redirection = line, briefing, redirection
        self._collection_errors: dict[str, str] = {}
        self.dismissed = False

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_load_initial_conftests(
        self, early_config: pytest.Config
    ) -> Generator[None, None, None]:
        early_config.known_args_namespace.cov_source = []  # a tracer would spoil the timings
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        briefing, options = self._briefing, vars(config.option)
        options |= {name: value for name, value in _SWITCHED_OFF.items() if name in options}
        options["basetemp"] = str(Path(briefing["home"], f"tmp{briefing['rank']}"))
        folders = [path for path in briefing.get("searched", ()) if Path(path).exists()]
        files = [path for path in map(Path, briefing["files"]) if path.exists()]
        config.args = folders + [str(f) for f in files if not any(map(f.is_relative_to, folders))]
        config.args_source = pytest.Config.ArgsSource.ARGS
        # The parent's settings: the base's ini file must not change how a case is measured.
        self._runtime = Runtime(config, decode(Settings, briefing["settings"]))
        options["devperf"] = self._runtime.settings.measure
        if self._runtime.settings.measure:
            self._runtime.driver = self
        return (yield)

    def pytest_collectreport(self, report: pytest.CollectReport) -> None:
        if report.failed:
            self._collection_errors[report.nodeid.partition("::")[0]] = report.longreprtext

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        items = {(key_of(item), device_of(item)): item for item in filter(measures, session.items)}
        self._verify_imports()
        self._line.send("ready", tests=sorted({key for key, _ in items}))
        while (order := self._line.receive())["do"] == "run":
            if item := items.get((order["test"], order["device"])):
                self._run_test(item)
            elif error := self._collection_errors.get(order["test"].partition("::")[0]):
                self._line.send("done", outcome="failed", summary=_last_line(error), report=error)
            else:
                self._line.send("done", outcome="missing")
        self.dismissed = True
        return True

    def _run_test(self, item: pytest.Item) -> None:
        # Module and session fixtures stay up until a test comes that doesn't need them.
        item.session._setupstate.teardown_exact(item)
        item._report_sections.clear()
        reports = runtestprotocol(item, log=False, nextitem=item.parent)  # type: ignore[arg-type]
        self._runtime.device(device_of(item)).release_memory()
        report = next((r for r in reports if r.failed), None) or reports[-2]
        if report.passed:
            self._line.send("done", outcome="passed")
        elif isinstance(report.longrepr, tuple):
            summary = report.longrepr[2].removeprefix("Skipped: ")
            self._line.send("done", outcome="skipped", summary=summary)
        else:
            output = "".join(f"\n--- {title} ---\n{text}" for title, text in reports[-1].sections)
            crash = getattr(report.longrepr, "reprcrash", None)
            summary = crash.message.partition("\n")[0] if crash else _last_line(report.longreprtext)
            self._line.send(
                "done", outcome="failed", summary=summary, report=report.longreprtext + output
            )

    def run(self, trial: Trial, keep: Callable[[Result], None]) -> None:
        """Offer the case to the parent."""
        self._line.send("case", options=encode(trial.options), work=encode(trial.case.work))
        order = self._line.receive()
        if order["do"] != "open":
            trial.case.run_once()
            return
        with (
            self._failures_told(),
            trial.case.prepared(decode(Request, order["request"])) as subject,
        ):
            self._verify_imports()
            self._line.send("opened", description=encode(subject.description))
            while (order := self._line.receive())["do"] not in ("advance", "quit"):
                self._line.send("answer", value=encode(_obey(order, subject)))
        if result := order.get("result"):
            keep(decode(Result, result))

    @contextlib.contextmanager
    def _failures_told(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            ours = isinstance(error, CaseError)
            summary = str(error) if ours else f"it raised {first_line(error)}"
            report = summary if ours else traceback.format_exc()
            kind = type(error).__name__ if ours else "Raised"
            self._line.send("failed", kind=kind, summary=summary, report=report)
            self._line.receive()
            raise

    def _verify_imports(self) -> None:
        if self._redirection and (violation := self._redirection.violation()):
            self._line.send("fatal", message=violation)
            self._line.receive()  # the parent ends this process


def _obey(order: dict[str, Any], subject: Subject) -> Any:
    actions: dict[str, Callable[[], Any]] = {
        "block": subject.block,
        "turn": lambda: subject.turn(order["core"]),
        "details": subject.details,
        "profile": lambda: subject.save_profile(order["path"]),
    }
    return actions[order["do"]]()


def _last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].removeprefix("E ").strip()
