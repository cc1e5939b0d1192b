"""Crossing choices into cases, within a limit that is checked before anything is expanded."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from .document import Node

MAX_CASES = 200_000


class Expansion:
    """Counts one file's cases as its parts are crossed."""

    def __init__(self, repeats: int = 1) -> None:
        self._repeats = repeats  # cases per combination: its dtypes and groups
        self._cases = 0

    def cross(self, node: Node, axes: Sequence[Sequence[Any]]) -> Iterator[tuple[Any, ...]]:
        self._cases += self._repeats * math.prod(map(len, axes))
        if self._cases > MAX_CASES:
            raise node.error(
                f"the file expands to over {MAX_CASES:,} cases, the limit; list fewer choices"
            )
        return itertools.product(*axes)
