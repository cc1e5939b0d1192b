"""Which iterators and queues are used up. They can't be put back."""

import gc
import itertools
import operator
import queue
import types
from collections.abc import Iterator
from typing import Any

from ..state.objects import attributes_of
from ..state.reach import Reach


def spent_in(reach: Reach) -> set[str]:
    """Their paths."""
    return {reach.paths[id(each)] for each in reach.iterators if _is_spent(each)}


def _is_spent(source: Any, depth: int = 4) -> bool:
    """As far as that shows without taking an item."""
    if isinstance(source, types.GeneratorType):
        return source.gi_frame is None
    if isinstance(source, queue.Queue | queue.SimpleQueue):
        return source.empty()
    if hasattr(source, "__length_hint__"):
        return operator.length_hint(source, -1) == 0
    if isinstance(source, itertools.cycle) or not depth:
        return False
    # It may wrap another, as `map` and a DataLoader's iterator do.
    parts = [*gc.get_referents(source), *attributes_of(source).values()]
    parts += [item for part in parts if type(part) is tuple for item in part]
    return any(_is_spent(part, depth - 1) for part in parts if isinstance(part, Iterator))
