"""The value of the `devperf` fixture."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

import pytest
import torch

from ..errors import InputError
from ..measure.call import Call
from ..measure.callable_case import CallableCase, name_of
from ..measure.case import Case
from ..measure.conditions import Conditions
from ..measure.operator_case import OperatorCase
from ..measure.options import CaseOptions
from ..ops.operator import Operator
from ..ops.problem import Problem
from ..pipelines.case import PipelineCase, PipelineResult
from ..pipelines.step import Step
from ..records.result import Result
from ..tuning.case import TuningCase
from ..tuning.outcome import TuneSettings, Tuning
from .activation import ranks_plugin
from .case_runs import RESULTS, end_test_unless_measured, marked_options, origin_of, run_case
from .failures import input_errors_fail
from .fingerprint import fingerprint
from .identity import device_of
from .ranks.rank_zero import RankZero
from .runtime import Runtime
from .session.ranks import StartedRanks

T = TypeVar("T")

_FOR_ONE_CASE = ("read_bytes", "write_bytes", "flops", "collective")


class Devperf:
    """Measures and judges a test's cases. Without --devperf, it runs each once."""

    def __init__(self, item: pytest.Item) -> None:
        self._item = item
        self._runtime, self._device = Runtime.of(item.config), device_of(item)
        self._marked = self._options = marked_options(item)
        self._setup: Callable[[], object] | None = None
        self._names: set[str | None] = set()
        self._results = item.stash[RESULTS] = []

    def __call__(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        """Measure `fn(*args, **kwargs)`, and return what its first call returned."""
        __tracebackhide__ = True
        with input_errors_fail("devperf()"):
            if not callable(fn):
                hint = "write devperf(fn, x), not devperf(fn(x))"
                raise InputError(f"expected a callable, got a {type(fn).__name__}; {hint}")
        return cast(T, self._run_call(Call(fn, args, kwargs, self._setup)))

    def op(
        self,
        name: str,
        shapes: Sequence[Any],
        dtype: torch.dtype | str = "float32",
        *,
        group: int = 1,
        impl: Callable[..., Any] | None = None,
        **params: Any,
    ) -> Any:
        """Measure and check a catalogue operator, or `impl` in its place. Returns the outputs.

        With a `group` and no marker, the operator runs on ranks, and its outputs stay there.
        """
        __tracebackhide__ = True
        ranks = self._marked.group
        with input_errors_fail("devperf.op()"):
            operator = self._runtime.catalogue(self._item).find(name)
            size = ranks if group == 1 and operator.bus_factor else group
            problem = operator.problem(shapes, dtype, params, size)
            if impl is not None and not callable(impl):
                raise InputError(f"impl must be callable, got a {type(impl).__name__}")
            if problem.group not in (1, ranks) and (impl or ranks > 1):
                marker = f"@pytest.mark.devperf(group={problem.group})"
                raise InputError(f"to run on those ranks from here, the test needs {marker}")
        if problem.group > ranks:
            return self._run_on_ranks(operator, problem)
        conditions, given = self._conditions(), frozenset(params)
        case = OperatorCase(operator, problem, conditions, impl, given, self._setup)
        return self._run(case, impl)

    def pipeline(
        self, steps: Sequence[Step], inputs: Mapping[str, Any] | None = None
    ) -> PipelineResult:
        """Schedule the steps over streams, and measure them overlapped and in series."""
        __tracebackhide__ = True
        with input_errors_fail("devperf.pipeline()"):
            case = PipelineCase(steps, inputs or {}, self._conditions(), self._setup)
        self._run(case, [step.fn for step in case.schedule.steps])
        return case.outcome()

    def tune(
        self,
        candidates: Mapping[str, Callable[..., Any]],
        /,
        *args: Any,
        operator: str | None = None,
        settings: TuneSettings | None = None,
        **kwargs: Any,
    ) -> Tuning:
        """Race the candidates, of which the first is the reference, and gate the winner.

        `operator` names them in the tuning table. By default the first one's name does.
        """
        __tracebackhide__ = True
        with input_errors_fail("devperf.tune()"):
            if self._marked.group > 1:
                raise InputError("it races on one device; leave out the group")
            conditions = self._conditions()
            table = self._runtime.tuning_table(self._device)
            call = Call(lambda: None, args, kwargs, self._setup)
            case = TuningCase(candidates, call, operator, settings, conditions, table)
        self._run(case, candidates)
        return case.outcome()

    def configure(self, *, setup: Callable[[], object] | None = None, **keywords: Any) -> None:
        """Set the marker's keywords from inside the test. `setup` runs untimed before each call.

        `setup`, the byte counts, `flops` and `collective` hold for the next case only.
        """
        __tracebackhide__ = True
        with input_errors_fail("devperf.configure()"):
            if "group" in keywords:
                raise InputError("ranks start before the test; use @pytest.mark.devperf(group=N)")
            if setup is not None and not callable(setup):
                raise InputError(f"setup must be callable, got a {type(setup).__name__}")
            self._options = self._options.updated(keywords)
        self._setup = setup or self._setup

    @property
    def results(self) -> tuple[Result, ...]:
        """This test's results so far. There are none without --devperf."""
        return tuple(self._results)

    @property
    def result(self) -> Result | None:
        """The last result."""
        return self._results[-1] if self._results else None

    def _conditions(self) -> Conditions:
        return self._runtime.conditions(self._device, self._options, joined=True)

    def _run_call(self, call: Call, named_after: Any = None, described_by: Any = ()) -> Any:
        __tracebackhide__ = True
        name = name_of(named_after) if named_after else ""
        case = CallableCase(call, self._conditions(), name, described_by)
        return self._run(case, named_after or call.fn)

    def _run(self, case: Case, code: object) -> Any:
        __tracebackhide__ = True
        item, options = self._item, self._take_options(code)
        case = self._runtime.on_ranks(case, self._device, options.group)
        plugin = ranks_plugin(item.config) if options.group > 1 else None
        run = plugin.lead if isinstance(plugin, RankZero) else run_case
        end_test_unless_measured(run(item, case, options, origin_of(item, options)))
        return case.value

    def _run_on_ranks(self, operator: Operator, problem: Problem) -> None:
        __tracebackhide__ = True
        options = dataclasses.replace(self._take_options(None), group=problem.group)
        plugin, world = ranks_plugin(self._item.config), self._runtime.world
        if isinstance(plugin, StartedRanks | RankZero):
            plugin.run_problem(self._item, operator, problem, options)
        elif world and not self._runtime.serving and world.rank < problem.group <= world.size:
            case = self._runtime.operator_case(self._device, operator, problem, options)
            run_case(self._item, case, options, origin_of(self._item, options))
        elif world and not self._runtime.serving:
            world.leave()
            pytest.skip(f"it runs on {problem.group} ranks")
        # In a worker there is nothing to do: the controller has ranks run the operator.

    def _take_options(self, code: object) -> CaseOptions:
        __tracebackhide__ = True
        options = self._options
        if options.name in self._names:
            which = f"a case named {options.name!r}" if options.name else "an unnamed case"
            hint = "Give each case its own name first, with devperf.configure(name=...)"
            pytest.fail(f"devperf: this test has already measured {which}. {hint}", pytrace=False)
        self._names.add(options.name)
        self._options = options.updated({k: getattr(self._marked, k) for k in _FOR_ONE_CASE})
        self._setup = None
        return dataclasses.replace(options, code=fingerprint(self._item, code))
