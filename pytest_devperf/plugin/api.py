"""The value of the `devperf` fixture."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

import pytest
import torch

from ..calls.call import Call
from ..calls.conditions import Conditions
from ..calls.options import CaseOptions, parse_modes
from ..calls.state.snapshot import undone
from ..cases.callable_case import CallableCase
from ..cases.case import Case
from ..cases.operator_case import OperatorCase
from ..cases.pipelines.case import PipelineCase, PipelineResult
from ..cases.pipelines.step import Step
from ..cases.step_case import StepCase
from ..errors import InputError
from ..names import name_of, parameter_names
from ..ops.operator import Operator
from ..ops.problem import Problem
from ..records.result import Result
from ..tuning.case import TuningCase
from ..tuning.outcome import TuneSettings, Tuning
from ..tuning.signature import operator_signature
from .activation import ranks_plugin
from .controller.ranks import StartedRanks
from .ranks.rank_zero import RankZero
from .runtime.case_factory import catalogue_of
from .runtime.case_runs import (
    end_test_unless_measured,
    marked_options,
    origin_of,
    results_of,
    run_case,
    with_rank,
)
from .runtime.code_description import fingerprint
from .runtime.failures import input_errors_fail
from .runtime.identity import LEFT_TO_RANKS, device_of
from .runtime.runtime import Runtime

T = TypeVar("T")
C = TypeVar("C", bound=Case)

_FOR_ONE_CASE = ("read_bytes", "write_bytes", "flops", "collective", "tokens", "samples")
_RANKS_RUN_TOGETHER = (
    "devperf: ranks= gives each rank a case, and real ranks have one case for all of them. Gate it "
    "on a GPU target, as with --devperf-target=h100, or leave ranks= out"
)
_Maker = Callable[[Conditions], C]


class Devperf:
    """Measures and judges a test's cases. Without --devperf, it runs each once."""

    def __init__(self, item: pytest.Item, is_whole_test: bool = False) -> None:
        self._item = item
        self._runtime = Runtime.of(item.config)
        self._device = device_of(item)
        self._marked = dataclasses.replace(marked_options(item), is_whole_test=is_whole_test)
        self._options = self._marked
        self._setup: Callable[[], object] | None = None
        self._names: set[str | None] = set()
        self._results = results_of(item)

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
        shapes: Sequence[Any] = (),
        dtype: torch.dtype | str = "float32",
        *,
        group: int = 1,
        impl: Callable[..., Any] | None = None,
        mode: str | Sequence[str] | None = None,
        **params: Any,
    ) -> Any:
        """Measure and check a catalogue operator, or `impl` in its place. Returns the outputs.

        An LLM operator takes named sizes in place of shapes.
        With a `group` and no marker, the operator runs on ranks, and its outputs stay there.
        """
        __tracebackhide__ = True
        ranks = self._marked.group
        with input_errors_fail("devperf.op()"):
            self._refuse("step")
            operator = catalogue_of(self._item).find(name, named_sizes=shapes == ())
            if mode is not None and "mode" in operator.params:
                params = params | {"mode": mode}
                mode = None
            options = self._options.updated({"mode": mode} if mode else {})
            size = ranks if group == 1 and operator.bus_factor else group
            problem = operator.problem(shapes, dtype, params, size)
            if impl is not None and not callable(impl):
                raise InputError(f"impl must be callable, got a {type(impl).__name__}")
            if problem.group not in (1, ranks) and (impl or ranks > 1):
                marker = f"@pytest.mark.devperf(group={problem.group})"
                raise InputError(f"to run on those ranks from here, the test needs {marker}")
            if operator.bus_factor and options.mode != ("forward",):
                raise InputError(f"{operator.name} has no backward pass; leave out the mode")
        if problem.group > ranks:
            return self._run_on_ranks(operator, problem)
        given = frozenset(params)
        setup = self._setup

        def case(conditions: Conditions) -> OperatorCase:
            return OperatorCase(operator, problem, conditions, impl, given, setup)

        return self._run(case, impl, options).value

    def pipeline(
        self, steps: Sequence[Step], inputs: Mapping[str, Any] | None = None
    ) -> PipelineResult:
        """Schedule the steps over streams, and measure them overlapped and in series."""
        __tracebackhide__ = True
        with input_errors_fail("devperf.pipeline()"):
            self._refuse("reference", "min_speedup", "mode", "step")
            make = functools.partial(PipelineCase, steps, inputs or {}, setup=self._setup)
            code = [step.fn for step in make(self._conditions(self._options)).schedule.steps]
        options = dataclasses.replace(self._options, is_pipeline=True)
        return self._run(make, code, options).outcome()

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

        `operator` names them in the tuning table. By default the first one's name does. `mode`
        is as in `configure`, unless the first candidate has such a parameter itself.
        """
        __tracebackhide__ = True
        with input_errors_fail("devperf.tune()"):
            if self._marked.group > 1:
                raise InputError("it races on one device; leave out the group")
            self._refuse("reference", "min_speedup", "step")
            operator_signature(candidates, operator)
            options = self._options
            if "mode" in kwargs and _is_our_mode(kwargs["mode"], next(iter(candidates.values()))):
                options = options.updated({"mode": kwargs.pop("mode")})
            table = self._runtime.tunings.table(self._device)
        call = Call(lambda: None, args, kwargs, self._setup)

        def case(conditions: Conditions) -> TuningCase:
            return TuningCase(candidates, call, operator, settings, conditions, table)

        return self._run(
            case, candidates, options, dataclasses.replace(call, also_uses=dict(candidates))
        ).outcome()

    def configure(self, *, setup: Callable[[], object] | None = None, **keywords: Any) -> None:
        """Set the marker's keywords from inside the test. `setup` runs untimed before each call.

        `setup`, `collective` and the counts of bytes, FLOPs, tokens and samples hold for the next
        call only.
        """
        __tracebackhide__ = True
        with input_errors_fail("devperf.configure()"):
            if "group" in keywords or "ranks" in keywords:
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
        """The last result. There is none without --devperf."""
        results = self.results
        return results[-1] if results else None

    def _conditions(self, options: CaseOptions) -> Conditions:
        return self._runtime.cases.conditions(self._device, options, joined=True)

    def _refuse(self, *keywords: str) -> None:
        for name in keywords:
            if getattr(self._options, name) != getattr(CaseOptions, name):
                raise InputError(f"it takes no {name}; reset that with configure({name}=None)")

    def _run_call(self, call: Call, named_after: Any = None, described_by: Any = ()) -> Any:
        __tracebackhide__ = True
        with input_errors_fail("devperf()"):
            if self._options.min_speedup and not self._options.reference:
                raise InputError("min_speedup needs a reference; add configure(reference=fn)")
        name = name_of(named_after) if named_after else ""
        case: _Maker[Case] = functools.partial(
            CallableCase, call, name=name, described_by=described_by
        )
        if self._options.step:
            with input_errors_fail("devperf() with a step"):
                self._refuse("reference", "min_speedup", "min_utilization", "mode", "graph")
            case = functools.partial(StepCase, call, name=name)
        return self._run(case, named_after or call.fn, self._options, call).value

    def _run(
        self, make: _Maker[C], code: object, options: CaseOptions, call: Call | None = None
    ) -> C:
        """One case for each mode, all from the same state. `call` is what can reach that state."""
        __tracebackhide__ = True
        item = self._item
        settings = self._runtime.settings
        is_judged = settings.is_virtual or (settings.target and options.ranks == (0,))
        if options.ranks and settings.measure and not is_judged:
            pytest.fail(_RANKS_RUN_TOGETHER, pytrace=False)
        modes = self._take_options(code, options).by_mode()
        for own in (with_rank(item, each) for each in modes):
            conditions = self._conditions(own)
            case = make(conditions)
            ranked = self._runtime.cases.on_ranks(case, self._device, own.group)
            plugin = ranks_plugin(item.config) if own.group > 1 else None
            run = plugin.lead if isinstance(plugin, RankZero) else run_case
            with contextlib.ExitStack() as stack:
                if call and own.timed != modes[-1].timed:
                    stack.enter_context(undone(call, conditions.device))
                result = run(item, ranked, own, origin_of(item, own))
            end_test_unless_measured(result)
        return case

    def _run_on_ranks(self, operator: Operator, problem: Problem) -> None:
        __tracebackhide__ = True
        options = dataclasses.replace(self._take_options(None, self._options), group=problem.group)
        plugin = ranks_plugin(self._item.config)
        world = self._runtime.devices.world
        is_a_rank = self._runtime.settings.is_virtual or not self._runtime.serving
        if isinstance(plugin, StartedRanks | RankZero):
            plugin.run_problem(self._item, operator, problem, options)
        elif world and is_a_rank and world.rank < problem.group <= world.size:
            case = self._runtime.cases.operator_case(self._device, operator, problem, options)
            result = run_case(self._item, case, options, origin_of(self._item, options))
            end_test_unless_measured(result)
        elif world and not self._runtime.serving:
            world.leave()
            pytest.skip(f"it runs on {problem.group} ranks")
        else:  # in a worker, since only the controller can have ranks run the operator
            self._item.stash.setdefault(LEFT_TO_RANKS, []).append(options.name)

    def _take_options(self, code: object, options: CaseOptions) -> CaseOptions:
        __tracebackhide__ = True
        for name in (own.name for own in options.by_mode()):
            if name in self._names:
                which = f"a case named {name!r}" if name else "an unnamed case"
                hint = "Give each case its own name first, with devperf.configure(name=...)"
                message = f"devperf: this test has already measured {which}. {hint}"
                pytest.fail(message, pytrace=False)
            self._names.add(name)
        self._options = self._options.updated({k: getattr(self._marked, k) for k in _FOR_ONE_CASE})
        self._setup = None
        return dataclasses.replace(options, code=fingerprint(self._item, code))


def _is_our_mode(value: object, fn: Callable[..., Any]) -> bool:
    """Candidates may have a `mode` of their own, as `interpolate` does."""
    try:
        parse_modes(value)
    except InputError:
        return False
    return "mode" not in parameter_names(fn)
