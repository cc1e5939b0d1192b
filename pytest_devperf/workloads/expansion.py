"""Crossing choices into cases, within a limit that is checked before anything is expanded."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from .document import Node

MAX_CASES = 200_000
MAX_DIMENSIONS = 5_000_000  # in the shapes of all the cases together


def count_crossed(axes: Sequence[Sequence[Any]]) -> int:
    """The number of combinations, capped just past the limit, as it could be enormous."""
    count = 1
    for axis in axes:
        count = min(count * len(axis), MAX_CASES + 1)
    return count


class Expansion:
    """Counts one file's cases as its parts are crossed."""

    def __init__(self, repeats: int = 1) -> None:
        self._repeats = repeats  # cases per combination: its dtypes and groups
        self._cases = self._dimensions = 0

    def cross(
        self, node: Node, axes: Sequence[Sequence[Any]], dimensions: int = 1
    ) -> Iterator[tuple[Any, ...]]:
        """Every combination of the axes. `dimensions` is the number in each case."""
        cases = self._repeats * count_crossed(axes)
        self._cases += cases
        self._dimensions += cases * dimensions
        if self._cases > MAX_CASES or self._dimensions > MAX_DIMENSIONS:
            many = self._cases > MAX_CASES
            limit = f"{MAX_CASES:,} cases" if many else f"{MAX_DIMENSIONS:,} dimensions"
            raise node.error(f"the file expands to over {limit}, the limit; list fewer choices")
        return itertools.product(*axes)
