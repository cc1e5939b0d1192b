"""Tests and operators that run on ranks which this process starts, and only directs."""

from collections.abc import Mapping
from typing import Any

import pytest

from ...devices import host
from ...errors import CaseError, OutOfMemory, Unsupported
from ...gate.remote_case import GroupCase
from ...measure.operator_case import OperatorCase
from ...measure.options import CaseOptions
from ...ops.operator import Operator
from ...ops.problem import Problem
from ...records.codec import encode
from ...records.result import Origin
from ...units import MIB, format_size
from ...workers.group import WorkerFault, WorkerGroup
from ...workers.remote import RemoteTest
from ..case_runs import end_test_unless_measured, marked_options, origin_of, run_case
from ..failures import GateFailure
from ..identity import device_of
from ..runtime import Runtime
from .targets import Targets

_MEMORY_PER_RANK = 400 * MIB  # torch and pytest, before any tensor


def order_of(problem: Problem, options: CaseOptions) -> dict[str, Any]:
    """All that a rank needs to run a catalogue operator, without the test that asked for it."""
    return {"problem": encode(problem), "options": encode(options)}


def check_devices(runtime: Runtime, device: str, problem: Problem | None, size: int) -> None:
    if not runtime.device(device).collective_backend:
        raise Unsupported(f"{device} has no collective backend")
    devices = runtime.rank_devices(device)
    each_needs_one = device != "cpu" or (problem and "host" in problem.operator)
    needed = min(size, runtime.world.per_node) if runtime.world else size
    if each_needs_one and needed > len(devices):
        raise Unsupported(f"it needs {needed} devices, and there is only {', '.join(devices)}")
    if runtime.world and size > runtime.world.size:
        raise Unsupported(f"it needs {size} ranks, and torchrun made {runtime.world.size}")


def raise_endings(endings: Mapping[int, Mapping[str, Any]]) -> None:
    """End this test as its ranks ended theirs."""
    __tracebackhide__ = True
    for rank, ending in endings.items():
        if ending["outcome"] == "failed":
            raise GateFailure(f"rank {rank} failed:\n{ending['report']}")
        if ending["outcome"] == "missing":
            raise GateFailure(
                f"rank {rank} didn't collect this test. Do all ranks have the same files, "
                "and is its id the same in every process?"
            )
    for ending in endings.values():
        if ending["outcome"] == "skipped":
            raise pytest.skip.Exception(ending["summary"], _use_item_location=True)


class StartedRanks:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._sides = runtime, Targets.of(runtime)

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if isinstance(item, pytest.Function) and marked_options(item).group > 1:
            item.fixturenames = []  # the ranks set them up; here they would only be in the way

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
            raise pytest.skip.Exception(str(error), _use_item_location=True) from None
        return True

    def _run_test(self, item: pytest.Function, origin: Origin) -> None:
        __tracebackhide__ = True
        crew = self._crew(origin, None)
        test = RemoteTest(crew, origin)
        while test.at_case:
            case, options = GroupCase(test.work, lambda: test), test.options
            result = run_case(item, case, options, origin_of(item, options))
            if not crew.alive:
                end_test_unless_measured(result)
                return
            test.advance(result=encode(result))
        self._conclude(crew, test)

    def run_problem(
        self, item: pytest.Item, operator: Operator, problem: Problem, options: CaseOptions
    ) -> None:
        __tracebackhide__ = True
        origin = origin_of(item, options, order_of(problem, options))
        sizing = OperatorCase(operator, problem, self._runtime.conditions(device_of(item), options))
        started: list[tuple[WorkerGroup, RemoteTest]] = []

        def start() -> RemoteTest:
            sizing.check_budget()  # before any rank starts
            crew = self._crew(origin, problem)
            started.append((crew, RemoteTest(crew, origin)))
            return started[0][1]

        result = run_case(item, GroupCase(sizing.work, start), options, origin)
        for crew, test in started:
            if crew.alive:
                test.finish()
                self._conclude(crew, test)
        end_test_unless_measured(result)

    def _crew(self, origin: Origin, problem: Problem | None) -> WorkerGroup:
        pool, size, head = self._runtime.pool, origin.ranks, self._sides.head()
        check_devices(self._runtime, origin.device, problem, size)
        # Second opinions on groups of another size are unlikely to be needed again soon.
        pool.dismiss(keep=lambda crew: crew.size in (1, size) or crew.slot == 0)
        if not pool.has(head, 0, size) and size * _MEMORY_PER_RANK > (free := host.free_memory()):
            needed = format_size(size * _MEMORY_PER_RANK)
            raise OutOfMemory(
                f"{size} ranks need {needed} of memory, and {format_size(free)} is free"
            )
        return pool.crew(head, 0, size)

    def _conclude(self, crew: WorkerGroup, test: RemoteTest) -> None:
        __tracebackhide__ = True
        if any(ending["outcome"] == "failed" for ending in test.endings.values()):
            crew.close()  # its ranks may be out of step
        raise_endings(test.endings)
