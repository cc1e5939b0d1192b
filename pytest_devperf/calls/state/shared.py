"""Putting back what a test leaves for the next one, so that their order changes no verdict."""

import contextlib
import weakref
from collections.abc import Iterator, Mapping
from types import FunctionType
from typing import Any

from ..tensors import is_leaf
from .changes import Cell, Changes, Write
from .holders import ATOMS, Globals
from .other_writers import without_other_writers
from .reach import Reach
from .snapshot import Snapshot
from .tensor_holders import Gradient

_PLAIN_CONTAINERS = dict, list, tuple, set


@contextlib.contextmanager
def gradients_dropped(roots: Mapping[str, Any]) -> Iterator[None]:
    """On exit, only those tensors that the roots reach have a gradient that had one before."""
    had_one = {id(each): weakref.ref(each) for each in _with_gradients(Reach(roots))}
    try:
        yield
    finally:
        leaves = _with_gradients(Reach(roots))
        new = (each for each in leaves if id(each) not in had_one or not had_one[id(each)]())
        cells = Changes(Cell(Gradient(each, ""), "grad", None, each.grad) for each in new)
        without_other_writers(cells, mapped={}).undo()


def _with_gradients(reach: Reach) -> list[Any]:
    return [each for each in reach.tensors if is_leaf(each) and each.grad is not None]


@contextlib.contextmanager
def holders_of_tensors_restored(roots: Mapping[str, Any]) -> Iterator[None]:
    """On exit each model, optimizer or other object that then holds a tensor is as it was.

    Plain lists and dicts keep what was added to them, since tests collect results in those.
    """
    shared = _shared_values(roots)
    snapshot = Snapshot(Reach({".": tuple(shared)}))
    try:
        yield
    finally:
        if not snapshot.reach.has_lazy_module:  # whose first call can't be undone
            _restore(snapshot, shared)


def _restore(snapshot: Snapshot, shared: list[Any]) -> None:
    changes = snapshot.changes()
    if not changes:
        return
    reaches = (Reach({".": each}) for each in shared if _may_own_tensors(each))
    owned = {key for reach in reaches if reach.tensors for key in reach.paths}
    owned -= {id(each) for each in shared if type(each) in _PLAIN_CONTAINERS}
    own = changes.only(lambda each: isinstance(each, Write) or id(each.holder.target) in owned)
    without_other_writers(own, snapshot.reach.mapped).undo()


def _may_own_tensors(value: Any) -> bool:
    """A plain function only leads to globals, and each of those is looked at by itself."""
    if type(value) is FunctionType:
        return bool(value.__closure__)
    return type(value) not in _PLAIN_CONTAINERS


def _shared_values(roots: Mapping[str, Any]) -> list[Any]:
    """The roots, the globals that they name, and the members of the plain containers among them."""
    contents = Reach(roots).contents
    spaces = (content for holder, content in contents.items() if isinstance(holder, Globals))
    pending = [*roots.values(), *(value for space in spaces for value in space.values())]
    found: dict[int, Any] = {}
    while pending:
        value = pending.pop()
        if type(value) in ATOMS or id(value) in found:
            continue
        found[id(value)] = value
        if type(value) in _PLAIN_CONTAINERS:
            pending += value.values() if type(value) is dict else value
    return list(found.values())
