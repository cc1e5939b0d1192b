"""Which shapes an operator takes."""

from collections.abc import Callable
from dataclasses import dataclass

from .problem import Problem, Shapes, flat_shapes


@dataclass(frozen=True)
class Layout:
    expects: str
    fits: Callable[[Problem], bool]
    # Shapes around a `[rows, columns]` tensor, for workloads and suites that give only a size.
    of_size: Callable[[int, int], Shapes] = lambda rows, columns: ((rows, columns),)
    batch: Callable[[Shapes], int] = lambda shapes: shapes[0][0]
    nested: bool = False  # takes pairs of shapes

    def accepts(self, problem: Problem) -> bool:
        nested = next(flat_shapes(problem.shapes)) != problem.shapes[0]
        return nested == self.nested and self.fits(problem)


ANY_SHAPES = Layout("a list of shapes", lambda problem: True)
ONE_SHAPE = Layout("one shape, such as [[1024, 512]]", lambda problem: len(problem.shapes) == 1)
TWO_EQUAL_SHAPES = Layout(
    "two equal shapes, such as [[1024, 512], [1024, 512]]",
    lambda problem: problem.shapes == (problem.shapes[0],) * 2,
    of_size=lambda rows, columns: ((rows, columns),) * 2,
)
