"""The record that describes an operator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..errors import InputError, unknown
from ..records.dtypes import FLOATS, dtype_name
from ..records.row import Work
from ..units import parse_dimension
from .checks import Check, check_close
from .draw import Draw
from .problem import ANY_SHAPES, Layout, Problem, parse_shapes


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
    inputs: Callable[[Problem, Draw], Sequence[Any]] = normal_inputs
    flops: Callable[[Problem], int] | None = None
    dtypes: Sequence[str] = FLOATS
    params: Mapping[str, Any] = field(default_factory=dict)  # with their defaults
    in_place: bool = False  # the output is one of the inputs
    layout: Layout = ANY_SHAPES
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

    def _param(self, name: str, value: Any) -> Any:
        if name not in self.params:
            raise unknown(f"{self.name} parameter", name, self.params)
        kind = type(self.params[name])
        if kind not in (bool, int, float):
            return value
        if not isinstance(value, int | float) or (kind is not float and kind(value) != value):
            raise InputError(f"{self.name}'s {name} must be of type {kind.__name__}, got {value!r}")
        return kind(value)


def family(**shared: Any) -> Callable[..., Operator]:
    """A maker of operators that share these fields. It takes the name, call and reference first."""

    def make(name: str, call: Any, reference: Any, **own: Any) -> Operator:
        return Operator(name=name, call=call, reference=reference, **shared | own)

    return make
