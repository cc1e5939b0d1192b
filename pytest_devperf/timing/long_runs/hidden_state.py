"""The counters and containers that a call's code names, and that are not put back."""

import collections
import gc
import itertools
import random
import sys
from collections.abc import Iterable
from typing import Any

from torch import Tensor

from ...calls.frames import Frame, is_users
from ...calls.tensors import is_plain
from ...units import KIB
from ..named_values import named_values

_CONTAINERS = list, dict, set, collections.deque
_CLOCKS = {"time", "monotonic", "perf_counter", "time_ns", "monotonic_ns", "perf_counter_ns"}
_HELD_DEPTH = 3  # of the objects that an item holds


class _Sequence:
    """A list or a deque. It is bounded if it has a limit, or if calls empty it now and then."""

    def __init__(self, items: list[Any] | collections.deque[Any]) -> None:
        self.items = items
        self.first_length = len(items)
        self.last_length = len(items)
        self.is_bounded = getattr(items, "maxlen", None) is not None


class HiddenState:
    """Looks a few steps beyond the variables of each function that the call runs."""

    def __init__(self, frames: Iterable[Frame]) -> None:
        self._frames = [frame for frame in frames if is_users(frame.code.co_filename)]
        self._sequences: dict[int, _Sequence] = {}
        self._before = self._counts()
        self._random = random.getstate()

    @property
    def reads_a_clock(self) -> bool:
        """Whether a timer may set rare work off."""
        return any(_CLOCKS.intersection(frame.code.co_names) for frame in self._frames)

    def note_lengths(self, was_restored: bool) -> None:
        for sequence in self._sequences.values():
            length = len(sequence.items)
            sequence.is_bounded |= length < sequence.last_length and not was_restored
            sequence.last_length = length

    def buffered_bytes(self) -> int:
        """At least what bounded sequences have gained, whose memory is no leak."""
        bounded = (each for each in self._sequences.values() if each.is_bounded)
        gained = [list(each.items)[each.first_length :] for each in bounded]
        return _bytes_of(gained)

    def changed(self) -> list[str]:
        """Their names, with the one that grew most first."""
        now = self._counts()
        moved = [(now[key] - old, key[1]) for key, old in self._before.items() if key in now]
        names = [name for growth, name in sorted(moved, reverse=True) if growth]
        if random.getstate() != self._random:
            names.append("random")
        return names

    def _counts(self) -> dict[tuple[object, str], int]:
        counts: dict[tuple[object, str], int] = {}
        for frame in self._frames:
            for key, name, value in named_values(frame):
                count = _count(value)
                if count is not None:
                    counts[key, name] = count
                if type(value) in (list, collections.deque):
                    self._sequences.setdefault(id(value), _Sequence(value))
        return counts


def _bytes_of(lists: list[list[Any]]) -> int:
    """With room for what allocators add, and for a tensor's native object."""
    total = 0
    pending = [item for items in lists for item in items]
    for _ in range(_HELD_DEPTH):
        for item in pending:
            total += 2 * sys.getsizeof(item)
            if issubclass(type(item), Tensor) and is_plain(item):
                total += item.untyped_storage().nbytes() + 2 * KIB
        holders = (item for item in pending if not (callable(item) or isinstance(item, Tensor)))
        pending = gc.get_referents(*holders)
    return total


def _count(value: Any) -> int | None:
    kind = type(value)
    if kind is itertools.count:
        return hash(repr(value))
    if issubclass(kind, _CONTAINERS):
        return int(next(base for base in _CONTAINERS if issubclass(kind, base)).__len__(value))
    if kind.__name__ == "_lru_cache_wrapper":
        return int(value.cache_info().misses)
    return value if kind is int else None
