"""Under torchrun: rank 0 runs the session, and the other ranks join it for tests on a group."""

import contextlib
from collections.abc import Callable, Generator, Iterator

import pytest

from ...calls.options import CaseOptions
from ...calls.prepared import PreparedCase, Request
from ...cases.case import Case, WrappedCase
from ...cases.operator_case import OperatorCase
from ...errors import CaseError
from ...ops.operator import Operator
from ...ops.problem import Problem
from ...records.origin import Origin
from ...records.result import Result
from ...runner.workers import messages
from ...runner.workers.group import WorkerFault
from ..runtime.case_runs import end_test_unless_measured, marked_options, origin_of, run_case
from ..runtime.failures import GateFailure
from ..runtime.groups import check_devices, order_of, raise_endings
from ..runtime.identity import device_of
from ..runtime.runtime import Runtime
from .leader import Leader
from .member import OwnRank

_LEADING = pytest.StashKey[int]()  # the size of the group that is running this test


class _LedCase(WrappedCase, messages.CaseProxy):
    """A case on rank 0 that has the other ranks repeat each of its steps."""

    def __init__(self, case: Case, leader: Leader, ranks: int) -> None:
        self._case = case
        self._leader = leader
        self._ranks = ranks

    @contextlib.contextmanager
    def prepared(self, request: Request) -> Iterator[PreparedCase]:
        self._leader.post(messages.Open(request), self._ranks)
        with self._case.prepared(request) as self._prepared:
            self.description = self._prepared.description
            yield self

    def _send(self, order: messages.CaseOrder) -> messages.Answer:
        self._leader.post(order, self._ranks)
        return messages.carry_out(order, self._prepared)


class RankZero(OwnRank):
    """Calls the other ranks to each test on a group, and keeps them in step with this one."""

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        assert runtime.devices.world
        self._world = runtime.devices.world
        self._leader = Leader(runtime.devices.world)
        self._exit_code: Callable[[], int] = lambda: pytest.ExitCode.USAGE_ERROR
        runtime.config.add_cleanup(lambda: self._leader.dismiss(int(self._exit_code())))

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._exit_code = lambda: session.exitstatus

    def _call_others(self, item: pytest.Item) -> None:
        origin = origin_of(item, marked_options(item))
        self._start(origin)
        item.stash[_LEADING] = origin.ranks

    def _start(self, origin: Origin) -> None:
        self._leader.post(
            messages.RunTest(origin.test, origin.device, origin.problem), origin.ranks
        )

    def lead(
        self, item: pytest.Item, case: Case, options: CaseOptions, origin: Origin
    ) -> Result | None:
        __tracebackhide__ = True
        result = run_case(item, _LedCase(case, self._leader, origin.ranks), options, origin)
        self._leader.post(messages.Advance(result), origin.ranks)
        return result

    def run_problem(
        self, item: pytest.Item, operator: Operator, problem: Problem, options: CaseOptions
    ) -> None:
        __tracebackhide__ = True
        runtime = self._runtime
        device = device_of(item)
        origin = origin_of(item, options, order_of(problem, options))
        sizing = OperatorCase(operator, problem, runtime.cases.conditions(device, options))
        try:
            sizing.check_budget()
            check_devices(runtime, device, problem, problem.group)
        except CaseError as error:
            end_test_unless_measured(run_case(item, sizing.refused(error), options, origin))
            return
        self._start(origin)
        with self._together(item, problem.group, "done"):
            case = runtime.cases.operator_case(device, operator, problem, options)
            end_test_unless_measured(self.lead(item, case, options, origin))

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        with self._together(item, item.stash.get(_LEADING, 1), "called"):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        with self._together(item, item.stash.get(_LEADING, 1), "done"):
            self._leader.post(messages.Abort(), item.stash.get(_LEADING, 1))
            return (yield)

    @contextlib.contextmanager
    def _together(self, item: pytest.Item, size: int, stage: str) -> Iterator[None]:
        """On exit, wait until every rank has ended the stage, and raise the earliest failure."""
        __tracebackhide__ = True
        if size == 1:
            yield
            return
        own: BaseException | None = None
        try:
            yield
        except (Exception, pytest.fail.Exception, pytest.skip.Exception) as error:
            own = error
        place = self._leader.place()
        self._leader.post(messages.Abort(), size)
        if own:
            self._world.leave()
        try:
            endings = self._leader.endings(size, stage)
        except WorkerFault as error:
            item.session.shouldfail = "a rank is lost, and torchrun's ranks can't be replaced"
            raise GateFailure(str(error)) from None
        if own or any(ending.outcome != "passed" for ending in endings.values()):
            self._world.leave()
            self._leader.post(messages.Abort(reset=True))
        if stage == "done" and _LEADING in item.stash:  # the call's failures are known already
            endings = {r: e for r, e in endings.items() if e.phase == "teardown"}
        raise_endings({r: e for r, e in endings.items() if not own or e.place < place})
        if own:
            raise own
