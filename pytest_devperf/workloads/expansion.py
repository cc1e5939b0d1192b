"""Crossing choices into cases, within a limit that is checked before anything is expanded."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

from .document import Node

MAX_CASES = 200_000
MAX_DIMENSIONS = 5_000_000  # in the shapes of all the cases together


def count_crossed(axes: Sequence[Sequence[Any]]) -> int:
    """Only up to just past the limit, since the true product may have a million digits."""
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
        """Each of these cases will have so many `dimensions`."""
        cases = self._repeats * count_crossed(axes)
        self._cases += cases
        self._dimensions += cases * dimensions
        for count, limit, what in (
            (self._cases, MAX_CASES, "cases"),
            (self._dimensions, MAX_DIMENSIONS, "dimensions"),
        ):
            if count > limit:
                raise node.error(
                    f"the file expands to over {limit:,} {what}, the limit; list fewer choices"
                )
        return itertools.product(*axes)
