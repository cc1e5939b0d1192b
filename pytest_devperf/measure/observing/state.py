"""The state that makes calls differ. Rare costs and leaks need some, and restoring hides them."""

import collections
import contextlib
import itertools
import random
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from torch import Tensor

from ...errors import is_out_of_memory
from ...torch_compat import recompile_guard
from ..changes import Place, place_of
from ..first_call import FirstCall
from ..holders import ABSENT, ATOMS, WHOLE, Entries, Members, Position
from ..outcome import EXACT, Outcome
from ..reach import attributes_of
from ..rotation import Rotation
from .frames import Frame, is_users

_Groups = collections.defaultdict[str, set[Place]]
_CONTAINERS = list, dict, set, collections.deque
_TORCHS_COUNTERS = ("step']", "num_batches_tracked']")  # they cause no rare work
_CLOCKS = {"time", "monotonic", "perf_counter", "time_ns", "monotonic_ns", "perf_counter_ns"}
_MOST_TRIALS, _MOST_ITEMS, _DEPTH = 8, 32, 3


class FreeState:
    """The restored state that may run on from call to call, since the result doesn't depend on it.

    A cache of keys or a position must stay put: later calls would do other work, or overflow it.
    """

    def __init__(self, first: FirstCall, rotation: Rotation) -> None:
        self._first, self._rotation = first, rotation
        self.unstable_guard = ""  # of compiled code, which fails once the state moves on
        changes, numbers, lists = first.changes, _Groups(set), _Groups(set)
        # What a call uses up would run out.
        cells = [c for c in changes.cells if not (c.is_consumed or type(c.holder) is Position)]
        for cell in cells:  # those of one name, as in each layer, are tried together
            holder = cell.holder
            if type(holder) in (Entries, Members) and (cell.key is WHOLE or cell.before is ABSENT):
                lists[_last_name(holder.path())].add(cell.place)
            elif type(cell.after) in (int, bool):
                numbers[_last_name(holder.path(cell.key))].add(cell.place)
        for region in filter(changes.changes, changes.regions):
            if path := self._counter(region.tensors[0]):
                numbers[_last_name(path)].add(place_of(region.bytes))
        groups = numbers | lists
        counting = {place for group in groups.values() for place in group}
        self.places: set[Place] = counting | {cell.place for cell in cells}
        self._groups, self._lists, self._counting = groups, lists, counting

    @contextlib.contextmanager
    def released(self) -> Iterator[None]:
        """Inside, `places` is the free state. On exit, all that later calls did is undone."""
        first, conditions = self._first, self._first.conditions
        if not conditions.on_any_rank(self.places):
            yield
            return
        with first.later_calls_undone(tensors=bool(self._counting)):
            if not self._is_free(self.places):
                count = int(conditions.device.least(min(len(self._groups), _MOST_TRIALS)))
                groups = [self._groups[name] for name in sorted(self._groups)[:count]]
                self.places = {place for own in filter(self._is_free, groups) for place in own}
            yield

    @property
    def counts(self) -> bool:
        """Whether the free state has a counter or a container, which may trigger rare work."""
        return bool(self.places & self._counting)

    @property
    def growing(self) -> list[str]:
        return [name for name, own in self._lists.items() if own & self.places]

    def _counter(self, tensor: Tensor) -> str:
        reach = self._first.changes.reach
        is_one = tensor.is_cpu and tensor.numel() == 1 and not tensor.requires_grad
        path = reach.path(tensor) if is_one and id(tensor) in reach.shared else ""
        return "" if path.endswith(_TORCHS_COUNTERS) else path

    def _is_free(self, places: Collection[Place]) -> bool:
        """Whether two calls in a row do the same, with only this state left to run."""
        first, results, outcomes, writes = self._first, list[Any](), [], []
        try:
            for running in ((), places):
                work = self._rotation.batch(1, keep=results.append, running=running)
                first.randomness.restore()
                work()
                first.conditions.device.synchronize()
                outcomes.append(Outcome.of(results.pop()))
                writes.append(self._written_bytes())
            differs = bool(outcomes[1].difference(outcomes[0], tolerance=EXACT))
            differs = differs or any(map(_lie_apart, *writes))
        except Exception as error:  # the state that was tried may be inconsistent
            if is_out_of_memory(error):
                raise
            self.unstable_guard = self.unstable_guard or recompile_guard(error)
            differs = True
        return not first.conditions.on_any_rank(differs)

    def _written_bytes(self) -> list[Tensor]:
        """Masks, for a call whose result can't show that it writes at a moving position."""
        changes, has_result = self._first.changes, bool(self._first.outputs)
        regions = (r for r in changes.regions if not has_result and changes.changes(r))
        data = (region for region in regions if place_of(region.bytes) not in self._counting)
        return [region.bytes != changes.content(region) for region in data]


def _lie_apart(one: Tensor, other: Tensor) -> bool:
    return bool(one.any() and other.any() and not (one & other).any())


class _Sequence:
    """A list or a deque. It is bounded if it has a limit, or if calls empty it now and then."""

    def __init__(self, items: list[Any] | collections.deque[Any]) -> None:
        self.items = items
        self.first_length = len(items)
        self.last_length = len(items)
        self.is_bounded = getattr(items, "maxlen", None) is not None


class HiddenState:
    """Watches the counters and containers that the call's code names, and that we don't restore."""

    def __init__(self, frames: Iterable[Frame]) -> None:
        self._frames = [frame for frame in frames if is_users(frame.code.co_filename)]
        self._sequences: dict[int, _Sequence] = {}
        self._before = self._counts()
        self._random = random.getstate()

    @property
    def reads_a_clock(self) -> bool:
        """Whether a timer may set rare work off."""
        return any(_CLOCKS.intersection(frame.code.co_names) for frame in self._frames)

    def note_lengths(self) -> None:
        for sequence in self._sequences.values():
            length = len(sequence.items)
            sequence.is_bounded |= length < sequence.last_length
            sequence.last_length = length

    def drain_buffers(self) -> None:
        """Take out what calls have added to bounded sequences, whose memory is no leak."""
        for sequence in self._sequences.values():
            while sequence.is_bounded and len(sequence.items) > sequence.first_length:
                sequence.items.pop()

    def changed(self) -> list[str]:
        """Their names, with the one that grew most first."""
        now = self._counts()
        moved = [(now[key] - old, key[1]) for key, old in self._before.items() if key in now]
        names = [name for growth, name in sorted(moved, reverse=True) if growth]
        return names + ["random"] * (random.getstate() != self._random)

    def _counts(self) -> dict[tuple[int, str], int]:
        counts: dict[tuple[int, str], int] = {}
        for code, _, space, values in self._frames:
            names = set(code.co_names)
            found = [(id(space), name, space[name]) for name in names if name in space]
            found += [(id(value), "", value) for value in values if type(value) not in ATOMS]
            for _ in range(_DEPTH):
                counts |= {(o, name): n for o, name, v in found if (n := _count(v)) is not None}
                for _, _, value in found:
                    if type(value) in (list, collections.deque):
                        self._sequences.setdefault(id(value), _Sequence(value))
                found = [part for _, _, value in found for part in _parts(value, names)]
        return counts


def _last_name(path: str) -> str:
    return re.sub(r"\[\d+]", "", path.rpartition(".")[2])


def _count(value: Any) -> int | None:
    kind = type(value)
    if kind is itertools.count:
        return hash(repr(value))
    if issubclass(kind, _CONTAINERS):
        return int(next(base for base in _CONTAINERS if issubclass(kind, base)).__len__(value))
    if kind.__name__ == "_lru_cache_wrapper":
        return int(value.cache_info().misses)
    return value if kind is int else None


def _parts(value: Any, names: set[str]) -> list[tuple[int, str, Any]]:
    """Each with its owner's id and its name."""
    kind = type(value)
    if kind in ATOMS or issubclass(kind, Tensor):
        return []
    if issubclass(kind, dict | list):
        items: Any = dict.values(value) if issubclass(kind, dict) else list.__iter__(value)
        first = itertools.islice(items, _MOST_ITEMS)
        return [(id(value), f"[{index}]", item) for index, item in enumerate(first)]
    classes = (value if issubclass(kind, type) else kind).__mro__
    spaces = [(value, attributes_of(value)), *((each, vars(each)) for each in classes)]
    return [(id(owner), name, own[name]) for owner, own in spaces for name in names & own.keys()]
