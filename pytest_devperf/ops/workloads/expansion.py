"""Crossing choices into cases, within a limit that is checked before anything is expanded."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ...errors import unknown
from .document import Node

MAX_CASES = 200_000
MAX_DIMENSIONS = 5_000_000  # in the shapes of all the cases together


def count_crossed(axes: Sequence[Sequence[Any]]) -> int:
    """The number of combinations, capped just past the limit, as it could be enormous."""
    count = 1
    for axis in axes:
        count = min(count * len(axis), MAX_CASES + 1)
    return count


def axes_of(
    entry: Node, known: Collection[str], whole: Collection[str] = ()
) -> list[list[list[tuple[str, Any]]]]:
    """For each key its choices, each of which sets one name or, for a dotted key, several.

    The list of a key in `whole` is one value.
    """
    axes = []
    seen = set()
    for key, node in entry.fields().items():
        names = key.split(".")
        for name in names:
            if name not in known:
                raise entry.error(unknown("key", name, known))
            if name in seen:
                raise entry.error(f"{name!r} is given twice; keep one")
            seen.add(name)
        choices = [node] if key in whole else node.items()
        rows = node.tuples(len(names)) if len(names) > 1 else [[item] for item in choices]
        axes.append([list(zip(names, (item.value for item in row), strict=True)) for row in rows])
    return axes


class Expansion:
    """Counts one file's cases as its parts are crossed."""

    def __init__(self, repeats: int = 1) -> None:
        self._repeats = repeats  # cases per combination: its dtypes and groups
        self._cases = 0
        self._dimensions = 0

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
