"""A process that runs tests, and samples cases, as another one orders."""

import contextlib
import os
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any, Protocol

import pytest

from ...calls import frames
from ...calls.options import CaseOptions
from ...calls.prepared import PreparedCase, Request
from ...cases.case import Case
from ...compat import pytest_internals
from ...errors import CaseError, Infeasible
from ...records.codec import decode
from ...records.result import Result
from ...runner.case_run import CaseRun
from ...runner.workers import messages
from ...runner.workers.forks import has_changed
from ...runner.workers.messages import Ended
from ...runner.workers.protocol import Fatal, Message, Quit, Ready
from ...timing.fingerprint.libraries import project_libraries
from ..runtime.case_factory import catalogue_of
from ..runtime.identity import LEFT_TO_RANKS, WANTED, device_of, key_of, measures
from ..runtime.options import WITHOUT_XDIST, override, switch_off_reports
from ..runtime.runtime import Runtime
from .endings import Phase, collection_ending, ending_of, failure_of

# These would pick other tests than the controller asks for, or end them.
_SWITCHED_OFF: dict[str, Any] = {
    **dict.fromkeys(["maxfail", "timeout", "reruns"], 0),
    "deselect": None,
    "benchmark_only": False,
    "continue_on_collection_errors": True,
}


def switch_off_outputs(config: pytest.Config) -> None:
    switch_off_reports(config)
    override(config, _SWITCHED_OFF | WITHOUT_XDIST)


class Connection(Protocol):
    """Where orders come from: a controller, or rank 0 of a torchrun launch."""

    def send(self, message: Message) -> None: ...

    def receive(self) -> Message: ...

    def call_ended(self, ending: Ended) -> None:
        """Tell how the test's call ended, before its teardown begins."""


class Server:
    """Replaces pytest's test loop with one that obeys orders. It judges and reports nothing."""

    def __init__(
        self,
        runtime: Runtime,
        channel: Connection,
        check_imports: Callable[[], str] = lambda: "",
        environment: Mapping[str, str] = os.environ,
    ) -> None:
        """`environment` is what the process started with."""
        self._runtime = runtime
        self._channel = channel
        self._check_imports = check_imports
        self._environment = environment
        self._collection_errors: dict[str, Ended] = {}  # by file or folder
        self._collected: list[pytest.Item] = []
        self._phases: list[Phase] = []
        self.exit_code: int | None = None
        runtime.serving = True
        if runtime.settings.measure:
            runtime.runner = self

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        pytest_internals.silence_terminal(session.config)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        """Given fewer files, a plugin that shards would deselect other tests than it did there."""
        self._collected.append(item)

    def pytest_exception_interact(
        self, call: pytest.CallInfo[Any], report: pytest.CollectReport | pytest.TestReport
    ) -> None:
        if isinstance(report, pytest.CollectReport) and call.excinfo:
            path = report.nodeid.partition("::")[0]
            self._collection_errors[path] = collection_ending(report, call.excinfo.value)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        known = filter(measures, [*self._collected, *session.items])
        items = {(key_of(item), device_of(item)): item for item in known}
        self._verify_imports()
        tests = {key_of(item) for item in session.items if measures(item)}
        self._channel.send(Ready(tuple(sorted(tests)), has_changed(self._environment)))
        while True:
            order = self._channel.receive()
            match order:
                case Quit():
                    self.exit_code = order.exit_code
                    return True
                case messages.TearDown():
                    self._channel.send(self._tear_down(session))
                case messages.RunTest() if order.problem:
                    self._channel.send(self._run_problem(session, order.device, order.problem))
                case messages.RunTest():
                    item = items.get((order.test, order.device))
                    self._channel.send(self._run_test(item, order))
                # Any other order is left over from a test that this rank has failed.

    def _run_test(self, item: pytest.Item | None, order: messages.RunTest) -> Ended:
        if item is None:
            file = PurePosixPath(order.test.partition("::")[0])
            for path in (file, *file.parents):
                ending = self._collection_errors.get(str(path))
                if ending:
                    return ending
            return Ended("missing")
        self._phases = []
        item.stash[WANTED] = order.wanted
        item.stash[LEFT_TO_RANKS] = []
        pytest_internals.run_test(item)
        self._runtime.devices.own(device_of(item)).memory.release()
        self._verify_imports()  # a module that it lacked may be why it failed or skipped
        ending = ending_of(self._phases)
        self._phases = []  # their tracebacks hold the test's tensors
        return replace(ending, on_ranks=tuple(item.stash[LEFT_TO_RANKS]))

    def _tear_down(self, session: pytest.Session) -> Ended:
        try:
            pytest_internals.tear_down_fixtures(session)
        except Exception as error:
            failure = failure_of(error)
            return Ended("failed", failure.summary, failure.report, "teardown")
        return Ended("passed")

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self.exit_code is not None:
            session.exitstatus = self.exit_code

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        self._phases.append(Phase(report, call.excinfo))
        if report.when == "call" or (report.when == "setup" and not report.passed):
            self._channel.call_ended(ending_of(self._phases))
        return report

    def _run_problem(self, session: pytest.Session, device: str, order: dict[str, Any]) -> Ended:
        asked = order["problem"]
        options = decode(CaseOptions, order["options"])
        try:
            operator = catalogue_of(session).find(asked["operator"])
            problem = operator.problem(*map(asked.get, ("shapes", "dtype", "params", "group")))
            case = self._runtime.cases.operator_case(device, operator, problem, options)
            if self._runtime.settings.measure:
                self._serve(case, options)
            else:
                case.run_once()
        except Exception as error:
            failure = failure_of(error)
            if isinstance(error, Infeasible):
                return Ended("skipped", failure.summary, failure.report)
            return Ended("failed", failure.summary, failure.report, lacks_code=failure.lacks_code)
        return Ended("passed")

    def run_case(self, run: CaseRun, case: Case, keep: Callable[[Result], None]) -> None:
        result = self._serve(case, run.options)
        if result:
            keep(result)

    def _serve(self, case: Case, options: CaseOptions) -> Result | None:
        """Offer the case, and sample it for as long as the orders say."""
        self._channel.send(messages.Offer(options, case.work))
        order = self._channel.receive()
        if isinstance(order, messages.Open):
            with self._failures_sent(), _untraced(case, order.request) as prepared:
                self._verify_imports()
                self._channel.send(messages.Opened(prepared.description, project_libraries()))
                order = self._channel.receive()
                while isinstance(order, messages.CaseOrder):
                    self._channel.send(messages.carry_out(order, prepared))
                    order = self._channel.receive()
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
            self._channel.send(failure_of(error))
            self._channel.receive()
            raise

    def _verify_imports(self) -> None:
        violation = self._check_imports()
        if violation:
            self._channel.send(Fatal(violation))
            self._channel.receive()  # the controller ends this process


def _untraced(case: Case, request: Request) -> contextlib.AbstractContextManager[PreparedCase]:
    tracer = frames.active_tracer()
    if tracer:
        raise CaseError(f"a tracer ({tracer}) slows all Python code. Run without it")
    return case.prepared(request)
