"""A case made of a catalogue operator, run by torch or by the user's own kernel."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ..calls.call import Call
from ..calls.conditions import Conditions
from ..calls.global_state import tf32_allowed
from ..calls.options import Reference
from ..calls.prepared import Kind, PreparedCase, Request
from ..compat.torch_internals import tree_map_only
from ..errors import CaseError, Unsupported, first_line, is_unsupported
from ..ops.collectives import CollectiveOperator
from ..ops.comparison import TOLERANCES, Computed, widened
from ..ops.draw import Draw
from ..ops.llm.named import NamedOperator
from ..ops.operator import Operator
from ..ops.problem import Problem
from ..records.codec import encode
from ..records.measurement import Signature
from ..records.row import Work
from ..timing.engine import check_call_time
from .case import repeated
from .modes import first_calls
from .references.agreement import ANY_DTYPE, Tolerances, require_gradients
from .references.effects import effects_of
from .references.reference import TimedReference, require_agreement

_SIDES = tuple(64 << power for power in range(50))
_QUICK_FLOPS = 1e8  # not worth a forecast on any device
_FORECAST_SECONDS = 0.03  # a shorter call is mostly overhead, and gives no reliable rate


class OperatorCase:
    """Draws seeded inputs, checks the output against the reference, and measures the call."""

    def __init__(
        self,
        operator: Operator,
        problem: Problem,
        conditions: Conditions,
        impl: Callable[..., Any] | None = None,
        given_params: frozenset[str] = frozenset(),
        setup: Callable[[], object] | None = None,
    ) -> None:
        self._operator = operator
        self._problem = problem
        self._conditions = conditions
        self._impl = impl
        self._setup = setup
        self._given = given_params if impl else frozenset(problem.params)
        self.work = conditions.stated(self._work_of_the_passes(operator.work(problem)))
        self.value: Any = None
        self._refusal: CaseError | None = None

    def run_once(self) -> None:
        self._check_feasible()
        with self._conditions.device.selected(), self._torch_errors(), self._precision():
            self.value = self._run_and_check(seed=0)
            self._check_beside_the_catalogue()

    @contextlib.contextmanager
    def prepared(self, request: Request) -> Iterator[PreparedCase]:
        self._check_feasible()
        problem = self._problem
        conditions = self._conditions
        options = self._conditions.options
        params = [f"{name}={value}" for name, value in sorted(problem.params.items())]
        name = " ".join([problem.operator, *params, *options.timing])
        shapes = " ".join(map(str, encode(problem.shapes)))
        signature = Signature(name, shapes, problem.dtype, "cold")
        with conditions.applied(), self._precision(), contextlib.ExitStack() as stack:
            with self._torch_errors():
                self._forecast(request)
                inputs = self._inputs(problem, seed=0)
                call = self._call(problem, inputs)
                reference = TimedReference.of(
                    call, self._reference(inputs, call), conditions, request
                )
                if request.thorough:
                    self._check_beside_the_catalogue()
                passes = stack.enter_context(first_calls(call, conditions))
            self.value = self._operator.output(problem, inputs, passes.forward.value)
            if not (self._impl or conditions.device.is_virtual or conditions.device.loads_lazily):
                check_call_time(passes.timed.seconds, request)
            if request.thorough:
                self._check(self.value, seed=0)
            kind: Kind = "impl" if self._impl or options.timed != "forward" else "torch"
            prepared = stack.enter_context(
                repeated(passes.timed, self.work, signature, request, kind)
            )
            if self._impl and request.thorough:
                self._check_again(self.value)
            if reference:
                reference.race(prepared)
            yield prepared

    def _work_of_the_passes(self, forward: Work) -> Work:
        """A backward pass reads the inputs and a cotangent, and writes their gradients."""
        mode = self._conditions.options.timed
        if mode == "forward":
            return forward
        written = forward.read_bytes  # the gradients
        passes = 2  # a backward pass has twice the FLOPs of its forward
        if mode == "full":
            written += forward.write_bytes
            passes += 1
        flops = forward.flops * passes if forward.flops else forward.flops
        return dataclasses.replace(
            forward, flops=flops, read_bytes=forward.total_bytes, write_bytes=written
        )

    def _reference(self, inputs: Any, call: Call) -> Reference | None:
        """A floor on the speed-up that names no reference is over torch's own operator."""
        options = self._conditions.options
        if options.reference or not options.min_speedup:
            return options.reference
        problem = self._problem
        builtin = self._builtin_call()
        wanted = self._operator.arguments(builtin, inputs, problem, problem.params)[1]
        others = {name: value for name, value in wanted.items() if name not in call.kwargs}

        def reference(*args: Any, **kwargs: Any) -> Any:
            return builtin(*args, **others, **{k: v for k, v in kwargs.items() if k in wanted})

        return Reference(reference, "torch")

    def _check_beside_the_catalogue(self) -> None:
        """Check the gradients, and against the test's own reference."""
        conditions = self._conditions
        options = self._conditions.options
        problem = self._problem
        if options.reference and options.reference.fn:
            call = self._call(problem, self._inputs(problem, seed=0))
            require_agreement(call, options.reference.fn, conditions)
        if options.timed == "forward" or conditions.device.is_virtual:
            return
        operator = self._operator
        device = conditions.device
        inputs = self._inputs(problem, seed=0)
        call = self._call(problem, inputs)
        inputs = tree_map_only(Tensor, widened, inputs)
        wide = Call(
            call.fn, *operator.arguments(operator.reference, inputs, problem, problem.params)
        )
        if isinstance(operator, CollectiveOperator | NamedOperator) or operator.in_place:
            raise CaseError(f'{problem.operator} has no backward pass; use mode="forward"')
        with tf32_allowed(False):
            expected = effects_of(wide, self._operator.reference, device, backward=True)
        if not expected.is_differentiable:
            raise CaseError(
                f'{problem.operator} has no gradient in {problem.dtype}; use mode="forward"'
            )
        relative = {ANY_DTYPE: TOLERANCES.get(problem.dtype, 0)} | (options.rtol or {})
        actual = effects_of(call, call.fn, device, True, expected)
        require_gradients(actual, expected, Tolerances(relative, options.atol or {}))

    def _check_again(self, value: Any) -> None:
        """Check on other inputs, to catch a kernel that caches its result."""
        self.value = tree_map_only(Tensor, Tensor.clone, value)  # the kernel may reuse its buffer
        self._run_and_check(seed=1)

    def _run_and_check(self, seed: int) -> Any:
        inputs = self._inputs(self._problem, seed)
        call = self._call(self._problem, inputs)
        call.prepare()
        value = self._operator.output(self._problem, inputs, call.invoke())
        self._check(value, seed)
        return value

    def _inputs(self, problem: Problem, seed: int, rank: int | None = None) -> Any:
        comm = self._conditions.comm
        if rank is None:
            rank = comm.rank if comm else 0
        draw = Draw(problem.dtype, self._conditions.device.device, seed + 2 * rank)
        inputs = self._operator.inputs(problem, draw)
        return inputs if isinstance(inputs, dict) else list(inputs)

    def _call(self, problem: Problem, inputs: Any) -> Call:
        fn = self._impl or self._builtin_call()
        return Call(fn, *self._operator.arguments(fn, inputs, problem, self._given), self._setup)

    def _builtin_call(self) -> Callable[..., Any]:
        if isinstance(self._operator, CollectiveOperator):
            return functools.partial(self._operator.call, self._conditions.comm)
        return self._operator.call

    def _check(self, actual: Any, seed: int) -> None:
        if self._conditions.device.is_virtual:
            return
        operator = self._operator
        problem = self._problem
        comm = self._conditions.comm
        self._conditions.device.synchronize()

        def drawn_again(rank: int | None = None) -> Any:  # the kernel may have changed its own
            return tree_map_only(Tensor, widened, self._inputs(problem, seed, rank))

        inputs = drawn_again()
        with tf32_allowed(False), torch.no_grad():
            if comm and isinstance(operator, CollectiveOperator):
                expected = operator.reference(list(map(drawn_again, range(comm.size))), comm.rank)
                if expected is None:
                    return
                actual = tree_map_only(Tensor, Tensor.flatten, actual)
            else:
                args, kwargs = operator.arguments(
                    operator.reference, inputs, problem, problem.params
                )
                expected = operator.reference(*args, **kwargs)
            operator.check(Computed(problem, inputs, actual, expected))

    def check_budget(self) -> None:
        if not self._operator.lack(self._problem):  # or torch may have no such tensors
            self._conditions.check_budget(self._operator.footprint(self._problem))

    def refused(self, error: CaseError) -> "OperatorCase":
        """Make the case raise this error when it is run, so that it still gets its row."""
        self._refusal = error
        return self

    def _check_feasible(self) -> None:
        operator = self._operator
        problem = self._problem
        self.check_budget()
        if self._refusal:
            raise self._refusal
        lack = operator.lack(problem)
        if lack:
            raise Unsupported(lack)
        if isinstance(operator, CollectiveOperator) and problem.group == 1:
            raise Unsupported(f"{operator.name} needs a group of 2 or more ranks")
        self._conditions.check_room(operator.room_to_check(problem))

    def _forecast(self, request: Request) -> None:
        """Time smaller problems first: a 16-bit gemm on a CPU can take hours."""
        operator = self._operator
        problem = self._problem
        device = self._conditions.device
        is_instant = self._conditions.device.is_virtual or not operator.flops
        if self._impl or is_instant or request.call_limit is None:
            return
        assert operator.flops
        flops = operator.flops(problem)
        for side in _SIDES if flops > _QUICK_FLOPS else ():
            smaller = operator.capped(problem, side)
            if smaller == problem:
                return
            if not smaller:
                continue
            call = self._call(smaller, self._inputs(smaller, seed=0))
            seconds = min(device.time(call.invoke) for _ in range(2))
            forecast = seconds * flops / max(operator.flops(smaller), 1)
            if forecast < request.call_limit / 10:
                return
            if seconds > _FORECAST_SECONDS:
                check_call_time(forecast, request, verb="would take about")
                return

    def _precision(self) -> contextlib.AbstractContextManager[None]:
        """TF32 is on only for the tfloat32 dtype, whatever the test has set."""
        return tf32_allowed(self._problem.dtype == "tfloat32")

    @contextlib.contextmanager
    def _torch_errors(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, TypeError) as error:
            if self._impl or not is_unsupported(error):
                raise
            dtype = self._problem.dtype
            cause = first_line(error)
            raise Unsupported(f"torch can't run it in {dtype} here ({cause})") from None
