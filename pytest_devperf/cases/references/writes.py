"""What a call has written, under keys that are the same for another implementation of it."""

from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from torch import Tensor

from ...calls.call import Call
from ...calls.state.changes import Cell, Changes
from ...calls.state.holders import ABSENT, ATOMS
from ...calls.state.reach import Reach
from ...calls.state.snapshot import Snapshot
from ...calls.state.tensor_holders import Gradient, TensorView
from ...calls.tensors import is_plain, tensors_in
from .parts import copy_of, parts_of

Key = tuple[Hashable, Any]  # an object, and a key in it; or None, for a tensor's values


class Written(NamedTuple):
    """Copies of what one place held before a call and after it."""

    name: str
    before: list[Any]
    after: list[Any]
    is_gradient: bool = False


class Writes:
    """Tensors count wherever they are held. Make this before the call.

    Plain values count only in the arguments, and not under a private name. Elsewhere they are the
    counters, flags and logs of one implementation.
    """

    def __init__(self, call: Call, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        arguments = Reach(_arguments_by_name(call))
        # An argument may be a copy, so it goes by its name.
        self._names = {id(holder.target): holder.path for holder in arguments.contents}
        self._names |= {id(tensor): name for name, tensor in named_arguments(call).items()}
        reach = snapshot.reach
        self._keys: dict[int, Hashable] = {id(h.target): id(h.target) for h in reach.contents}
        for tensor in filter(is_plain, (*reach.tensors, *reach.arrays)):
            self._keys[id(tensor)] = tensor.data_ptr(), tensor.shape  # equal views are one
        self._keys |= self._names

    @property
    def reached(self) -> set[Hashable]:
        """The objects that it could write to."""
        return set(self._keys.values())

    def found(self) -> dict[Key, Written]:
        changes = self._snapshot.changes().alterations
        found = dict(self._in_memory(changes))
        for cell in (*changes.cells, *changes.gradients):
            found.update(self._in_a_cell(cell))
        return found

    def _in_memory(self, changes: Changes) -> Iterator[tuple[Key, Written]]:
        moved = {
            id(cell.holder.target) for cell in changes.cells if type(cell.holder) is TensorView
        }
        for region, write in changes.writes.items():
            for tensor in region.differing(write.before, skipped=moved):
                name = self._names.get(id(tensor)) or self._snapshot.reach.paths[id(tensor)]
                before = region.view(tensor, write.before)
                yield (self._keys[id(tensor)], None), Written(name, [before], [copy_of(tensor)])

    def _in_a_cell(self, cell: Cell) -> Iterator[tuple[Key, Written]]:
        target = cell.holder.target
        owner = self._keys[id(target)]
        if type(cell.holder) is TensorView:
            name = self._names.get(id(target), cell.path)
            yield (owner, None), Written(name, [copy_of(cell.before.view)], [copy_of(target)])
            return
        after = _comparable(cell.after)
        if tensors_in(after) or self._is_public_in_an_argument(cell):
            is_gradient = type(cell.holder) is Gradient
            yield (
                (owner, cell.key),
                Written(cell.path, _comparable(cell.before), after, is_gradient),
            )

    def _is_public_in_an_argument(self, cell: Cell) -> bool:
        holder = cell.holder
        if holder.is_global or isinstance(holder.target, Tensor):
            return False
        return id(holder.target) in self._names and "._" not in cell.path


def named_arguments(call: Call) -> dict[str, Tensor]:
    named = {}
    for name, value in _arguments_by_name(call).items():
        tensors = tensors_in(value)
        for index, tensor in enumerate(tensors):
            named[f"{name}[{index}]" if len(tensors) > 1 else name] = tensor
    return named


def _arguments_by_name(call: Call) -> dict[str, Any]:
    return {f"argument {n}": value for n, value in enumerate(call.args, 1)} | call.kwargs


def _comparable(value: Any) -> list[Any]:
    """Without the objects that can't be taken apart, since two of those are never the same."""
    parts = [] if value is ABSENT else parts_of(value)
    return [copy_of(part) for part in parts if isinstance(part, Tensor) or type(part) in ATOMS]
