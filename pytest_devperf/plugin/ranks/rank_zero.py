"""Under torchrun: rank 0 runs the session, and the other ranks join it for tests on a group."""

import contextlib
from collections.abc import Generator, Iterator

import pytest

from ...errors import CaseError
from ...gate.remote_case import LedCase
from ...measure.case import Case
from ...measure.operator_case import OperatorCase
from ...measure.options import CaseOptions
from ...ops.operator import Operator
from ...ops.problem import Problem
from ...records.codec import encode
from ...records.result import Origin, Result
from ...workers.group import WorkerFault
from ..case_runs import end_test_unless_measured, marked_options, origin_of, run_case
from ..failures import GateFailure
from ..identity import device_of
from ..runtime import Runtime
from ..session.ranks import check_devices, order_of, raise_endings
from .leader import Leader

_LEADING = pytest.StashKey[int]()  # the size of the group that is running this test


class OwnRank:
    """In a process that is a rank: the default process group is there before any fixture."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        runtime, size = self._runtime, marked_options(item).group
        if size > 1 and runtime.world:
            try:
                check_devices(runtime, device_of(item), None, size)
            except CaseError as error:
                pytest.skip(str(error))
            if runtime.world.rank >= size:
                runtime.world.leave()
                pytest.skip(f"it runs on the first {size} ranks")
            self._call_others(item)
            runtime.join(device_of(item), size).comm._start_test()

    def _call_others(self, item: pytest.Item) -> None:
        """They come by themselves."""

    def pytest_unconfigure(self) -> None:
        if self._runtime.world:
            self._runtime.world.leave()


class RankZero(OwnRank):
    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        assert runtime.world
        self._world, self._leader = runtime.world, Leader(runtime.world)
        self._session: pytest.Session | None = None
        runtime.config.add_cleanup(self._dismiss)

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session

    def _dismiss(self) -> None:
        code = self._session.exitstatus if self._session else pytest.ExitCode.USAGE_ERROR
        self._leader.dismiss(int(code))

    def _call_others(self, item: pytest.Item) -> None:
        origin = origin_of(item, marked_options(item))
        self._start(origin)
        item.stash[_LEADING] = origin.ranks

    def _start(self, origin: Origin) -> None:
        self._leader.post(
            "run",
            ranks=origin.ranks,
            test=origin.test,
            device=origin.device,
            problem=origin.problem,
        )

    def lead(
        self, item: pytest.Item, case: Case, options: CaseOptions, origin: Origin
    ) -> Result | None:
        __tracebackhide__ = True
        result = run_case(item, LedCase(case, self._leader, origin.ranks), options, origin)
        self._leader.post("advance", ranks=origin.ranks, result=encode(result))
        return result

    def run_problem(
        self, item: pytest.Item, operator: Operator, problem: Problem, options: CaseOptions
    ) -> None:
        __tracebackhide__ = True
        runtime, device = self._runtime, device_of(item)
        origin = origin_of(item, options, order_of(problem, options))
        sizing = OperatorCase(operator, problem, runtime.conditions(device, options))
        try:
            sizing.check_budget()
            check_devices(runtime, device, problem, problem.group)
        except CaseError as error:
            end_test_unless_measured(run_case(item, sizing.refused(error), options, origin))
            return
        self._start(origin)
        with self._together(item, problem.group, "done"):
            case = runtime.operator_case(device, operator, problem, options)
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
            self._leader.post("end", ranks=item.stash.get(_LEADING, 1))
            return (yield)

    @contextlib.contextmanager
    def _together(self, item: pytest.Item, size: int, stage: str) -> Iterator[None]:
        """When this ends, so has the stage on every rank. The first failure is the one raised."""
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
        self._leader.post("end", ranks=size)
        if own:
            self._world.leave()
        try:
            endings = self._leader.endings(size, stage)
        except WorkerFault as error:
            item.session.shouldfail = "a rank is lost, and torchrun's ranks can't be replaced"
            raise GateFailure(str(error)) from None
        if own or any(ending["outcome"] != "passed" for ending in endings.values()):
            self._world.leave()
            self._leader.post("reset")
        if stage == "done" and _LEADING in item.stash:  # the call's failures are known already
            endings = {r: e for r, e in endings.items() if e.get("when") == "teardown"}
        raise_endings({r: e for r, e in endings.items() if not own or e["place"] < place})
        if own:
            raise own
