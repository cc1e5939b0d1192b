"""Tests and operators that run on ranks which this process starts, and only directs."""

import pytest

from ...calls.options import CaseOptions
from ...cases.operator_case import OperatorCase
from ...compat import pytest_internals
from ...devices import host
from ...errors import CaseError, OutOfMemory
from ...ops.operator import Operator
from ...ops.problem import Problem
from ...records.origin import Origin
from ...runner.workers.group import WorkerFault, WorkerGroup
from ...runner.workers.remote import GroupCase, RemoteTest
from ...units import MIB, format_size
from ..runtime.case_runs import end_test_unless_measured, marked_options, origin_of, run_case
from ..runtime.failures import GateFailure
from ..runtime.groups import check_devices, order_of, raise_endings
from ..runtime.identity import device_of
from ..runtime.runtime import Runtime
from .sides import Sides

_MEMORY_PER_RANK = 400 * MIB  # torch and pytest, before any tensor


class StartedRanks:
    """Runs the tests that have a `group` in workers, and judges their cases here."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._sides = Sides.of(runtime)

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        """Fixtures are held by this process or by the ranks, and never by both."""
        if isinstance(item, pytest.Function) and marked_options(item).group > 1:
            item.fixturenames = []
            pytest_internals.tear_down_fixtures(item.session)
        else:
            self._runtime.pool.hand_fixtures_to(None)

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: pytest.Function) -> bool | None:
        __tracebackhide__ = True
        options = marked_options(pyfuncitem)
        if options.group == 1:
            return None
        try:
            self._run_test(pyfuncitem, origin_of(pyfuncitem, options))
        except WorkerFault as error:
            raise GateFailure(str(error)) from None
        except CaseError as error:
            pytest_internals.skip(str(error))
        return True

    def _run_test(self, item: pytest.Function, origin: Origin) -> None:
        __tracebackhide__ = True
        group = self._group(origin, None)
        self._runtime.pool.hand_fixtures_to(group)
        test = RemoteTest(group, origin)
        while offer := test.offer:
            case = GroupCase(offer.work, lambda: test)
            options = offer.options
            result = run_case(item, case, options, origin_of(item, options))
            if not test.group.alive:
                end_test_unless_measured(result)
                return
            test.advance(result)
        self._conclude(test)

    def run_problem(
        self, item: pytest.Item, operator: Operator, problem: Problem, options: CaseOptions
    ) -> None:
        __tracebackhide__ = True
        origin = origin_of(item, options, order_of(problem, options))
        sizing = OperatorCase(
            operator, problem, self._runtime.cases.conditions(device_of(item), options)
        )
        started: list[RemoteTest] = []

        def start() -> RemoteTest:
            sizing.check_budget()  # before any rank starts
            started.append(RemoteTest(self._group(origin, problem), origin))
            return started[0]

        result = run_case(item, GroupCase(sizing.work, start), options, origin)
        for test in started:
            if test.group.alive:
                test.finish()
                self._conclude(test)
        end_test_unless_measured(result)

    def _group(self, origin: Origin, problem: Problem | None) -> WorkerGroup:
        pool = self._runtime.pool
        size = origin.ranks
        head = self._sides.head()
        check_devices(self._runtime, origin.device, problem, size)
        # Confirming groups of another size are unlikely to be needed again soon.
        pool.dismiss(keep=lambda group: group.size in (1, size) or group.slot == 0)
        free = host.free_memory()
        if not pool.has(head, 0, size) and size * _MEMORY_PER_RANK > free:
            needed = format_size(size * _MEMORY_PER_RANK)
            left = format_size(free)
            raise OutOfMemory(f"{size} ranks need {needed} of memory, and {left} is free")
        return pool.group(head, 0, size)

    def _conclude(self, test: RemoteTest) -> None:
        __tracebackhide__ = True
        if any(ending.outcome == "failed" for ending in test.endings.values()):
            test.group.close()  # its ranks may be out of step
        raise_endings(test.endings)
