"""The record that describes an operator."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from ..compat.torch_internals import tree_leaves
from ..errors import InputError, unknown
from ..names import parameter_names
from ..records.dtypes import FLOATS, dtype_name
from ..records.row import Work
from ..units import parse_dimension
from .comparison import Check, check_close
from .draw import Draw
from .problem import ANY_SHAPES, Problem, ShapeRule, Shapes, parse_shapes

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def normal_inputs(problem: Problem, draw: Draw) -> list[Any]:
    return [draw.normal(shape) for shape in problem.shapes]


@dataclass(frozen=True, kw_only=True)
class Operator:
    """All that is needed to measure and check one operator.

    `call` and `reference` both take `(*inputs, **params)`. The reference gets its own copy of
    the inputs, with 16-bit floats widened to float32. `traffic` gives the bytes read and written.
    """

    name: str
    call: Callable[..., Any]
    reference: Callable[..., Any]
    traffic: Callable[[Problem], tuple[int, int]]
    inputs: Callable[[Problem, Draw], Any] = normal_inputs
    flops: Callable[[Problem], int] | None = None
    dtypes: Sequence[str] = FLOATS
    params: Mapping[str, Any] = field(default_factory=dict)  # with their defaults
    in_place: bool = False  # the output is one of the inputs
    layout: ShapeRule = ANY_SHAPES
    check: Check = check_close
    bus_factor: Callable[[int], float] | None = None  # of the group size, for communication

    def problem(
        self, shapes: object, dtype: object, params: Mapping[str, Any], group: object = 1
    ) -> Problem:
        """A checked problem, with every parameter filled in."""
        values = dict(self.params) | {name: self._param(name, params[name]) for name in params}
        ranks = parse_dimension(group)
        problem = Problem(self.name, parse_shapes(shapes), dtype_name(dtype), values, ranks)
        if not self.layout.accepts(problem):
            given = f"{shapes!r:.200}" + (f" with {values}" if values else "")
            raise InputError(f"{self.name} takes {self.layout.expects}, got {given}")
        if problem.group > 1 and self.bus_factor is None:
            raise InputError(f"{self.name} runs on one device; leave out the group")
        return problem

    def work(self, problem: Problem) -> Work:
        read, written = self.traffic(problem)
        flops = int(self.flops(problem)) if self.flops else None
        factor = self.bus_factor(problem.group) if self.bus_factor else None
        sizes = int(read), int(written), flops, self.layout.batch(problem.shapes)
        return Work(self.name, problem.dtype, problem.shapes, *sizes, problem.group, factor)

    def arguments(
        self, fn: Callable[..., Any], inputs: Any, problem: Problem, given: Collection[str]
    ) -> Arguments:
        """A kernel gets the inputs, the parameters that were given, and others that it names."""
        names = {*given, *parameter_names(fn)}
        return tuple(inputs), {name: v for name, v in problem.params.items() if name in names}

    def output(self, problem: Problem, inputs: Any, returned: Any) -> Any:
        """What a call has made, for the check."""
        return returned

    def footprint(self, problem: Problem) -> int:
        """The bytes of one set of inputs and outputs, found without allocating them."""
        inputs = tree_leaves(self.inputs(problem, Draw(problem.dtype, torch.device("meta"))))
        written = 0 if self.in_place else self.traffic(problem)[1]
        return sum(each.nbytes for each in inputs if torch.is_tensor(each)) + written

    def room_to_check(self, problem: Problem) -> int:
        """For the case, a saved copy, and a reference with temporaries in 4 or (int8) 8 bytes."""
        widening = {1: 8, 2: 2}.get(problem.itemsize, 1)
        return self.footprint(problem) * (2 + 2 * widening * problem.group)

    def lack(self, problem: Problem) -> str:
        """Why no kernel can be run on this problem, if none can."""
        if problem.dtype in self.dtypes:
            return ""
        return f"{self.name} takes {', '.join(self.dtypes)}, not {problem.dtype}"

    def capped(self, problem: Problem, side: int) -> Problem | None:
        """The problem with no size above `side`, if that is a valid one."""
        smaller = replace(problem, shapes=_capped(problem.shapes, side))
        return smaller if self.layout.accepts(smaller) else None

    def _param(self, name: str, value: Any) -> Any:
        if name not in self.params:
            raise unknown(f"{self.name} parameter", name, self.params)
        kind = type(self.params[name])
        if kind not in (bool, int, float):
            return value
        if not isinstance(value, int | float) or (kind is not float and kind(value) != value):
            raise InputError(f"{self.name}'s {name} must be of type {kind.__name__}, got {value!r}")
        return kind(value)


def _capped(shapes: Shapes, side: int) -> Shapes:
    return tuple(_capped(x, side) if isinstance(x, tuple) else min(x, side) for x in shapes)


def family(**shared: Any) -> Callable[..., Operator]:
    """A maker of operators that share these fields. It takes the name, call and reference first."""

    def make(name: str, call: Any, reference: Any, **own: Any) -> Operator:
        return Operator(name=name, call=call, reference=reference, **shared | own)

    return make
