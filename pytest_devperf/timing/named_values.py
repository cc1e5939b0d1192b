"""The values that a function may read by name: its variables, and a few steps beyond them."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import Tensor

from ..calls.frames import Frame
from ..calls.state.holders import ATOMS
from ..calls.state.objects import attributes_of

_DEPTH = 3  # reaches `self.stats.count`, and stays quick
_MOST_ITEMS = 32  # a larger container is data, and holds no counters or settings


class NamedValue(NamedTuple):
    key: tuple[int, object]  # its owner's id, and its name or index there
    name: str  # an item goes by its container's
    value: Any


def named_values(frame: Frame) -> Iterator[NamedValue]:
    """Its arguments, closure and globals, and those parts of them that its code names."""
    names = set(frame.code.co_names)
    space = frame.space
    found = [NamedValue((id(space), name), name, space[name]) for name in names & space.keys()]
    found += (NamedValue((id(value), ""), name, value) for name, value in frame.values.items())
    for _ in range(_DEPTH):
        yield from found
        found = [part for each in found for part in _parts_of(each, names)]


def _parts_of(whole: NamedValue, names: set[str]) -> Iterator[NamedValue]:
    value = whole.value
    kind = type(value)
    if kind in ATOMS or issubclass(kind, Tensor):
        return
    if issubclass(kind, dict | list):
        items: Any = dict.values(value) if issubclass(kind, dict) else list.__iter__(value)
        for index, item in enumerate(itertools.islice(items, _MOST_ITEMS)):
            yield NamedValue((id(value), index), whole.name, item)
        return
    classes = (value if issubclass(kind, type) else kind).__mro__
    for owner, own in ((value, attributes_of(value)), *((each, vars(each)) for each in classes)):
        for name in names & own.keys():
            yield NamedValue((id(owner), name), name, own[name])
