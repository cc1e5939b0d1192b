"""One case of a catalogue operator, and the shapes that an operator takes."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from ..errors import InputError
from ..records.dtypes import size_of
from ..units import parse_dimension

# A tuple of shapes; for group_gemm, a tuple of pairs of shapes.
Shapes = tuple[Any, ...]

_MAX_ELEMENTS = 1 << 56  # beyond this torch's size arithmetic overflows


@dataclass(frozen=True)
class Problem:
    """The shapes, dtype, parameters and group size that an operator is measured with."""

    operator: str
    shapes: Shapes
    dtype: str
    params: Mapping[str, Any] = field(default_factory=dict)
    group: int = 1
    label: str = ""  # names it in place of its shapes and parameters, where it has named sizes

    @property
    def itemsize(self) -> int:
        return size_of(self.dtype, 1)

    def elements(self, index: int = 0) -> int:
        """How many elements the shape at this index has."""
        return int(math.prod(self.shapes[index]))

    def nbytes(self, index: int = 0) -> int:
        return size_of(self.dtype, self.elements(index))

    @property
    def rows(self) -> int:
        """How many rows the first shape has, along its last dimension."""
        return int(math.prod(self.shapes[0][:-1]))

    @property
    def name(self) -> str:
        """Names the case, in characters that `-k` accepts: `topk[float32-1024x32-k4]`."""
        if self.label:
            return f"{self.operator}[{self.dtype}-{self.label}]"
        parts = [self.dtype, *("x".join(map(str, shape)) for shape in flat_shapes(self.shapes))]
        parts += [f"{name}{value}" for name, value in sorted(self.params.items())]
        if self.group > 1:
            parts.append(f"group{self.group}")
        return f"{self.operator}[{'-'.join(parts)}]"


def flat_shapes(shapes: Shapes) -> Iterator[tuple[int, ...]]:
    for shape in shapes:
        if shape and isinstance(shape[0], tuple):
            yield from shape
        else:
            yield shape


def parse_shapes(value: object) -> Shapes:
    """Nested tuples from a shape, a list of shapes, or a list of pairs of shapes."""
    shapes, depth = _nested(value, levels_left=3)
    for _ in range(2 - depth):
        shapes = (shapes,)
    if any(math.prod(shape) > _MAX_ELEMENTS for shape in flat_shapes(shapes)):
        raise InputError(f"{value!r:.80} has more elements than a tensor can hold")
    return tuple(shapes)


def _nested(value: object, levels_left: int) -> tuple[Any, int]:
    if not isinstance(value, list | tuple):
        return parse_dimension(value), 0
    if value and levels_left:
        items, depths = zip(*(_nested(item, levels_left - 1) for item in value), strict=True)
        if len(set(depths)) == 1:
            return items, depths[0] + 1
    raise InputError(f"expected shapes such as [[1024, 512]], got {value!r:.80}")


@dataclass(frozen=True)
class ShapeRule:
    """The shapes that an operator takes: in words for messages, and as a predicate."""

    expects: str
    fits: Callable[[Problem], bool]
    # Shapes around a `[rows, columns]` tensor, for workloads and suites that give only a size.
    of_size: Callable[[int, int], Shapes] = lambda rows, columns: ((rows, columns),)
    batch: Callable[[Shapes], int] = lambda shapes: shapes[0][0]
    nested: bool = False  # takes pairs of shapes

    def accepts(self, problem: Problem) -> bool:
        nested = next(flat_shapes(problem.shapes)) != problem.shapes[0]
        return nested == self.nested and self.fits(problem)


ANY_SHAPES = ShapeRule("a list of shapes", lambda problem: True)
ONE_SHAPE = ShapeRule("one shape, such as [[1024, 512]]", lambda problem: len(problem.shapes) == 1)
TWO_EQUAL_SHAPES = ShapeRule(
    "two equal shapes, such as [[1024, 512], [1024, 512]]",
    lambda problem: problem.shapes == (problem.shapes[0],) * 2,
    of_size=lambda rows, columns: ((rows, columns),) * 2,
)
