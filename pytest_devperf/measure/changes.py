"""What a call does to all that it can reach, and how to undo it."""

import contextlib
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from torch import Tensor, nn

from ..gc_pause import gc_paused
from ..torch_compat import version_of
from .call import Call
from .holders import Cell, Entries, Holder, Items, Layout, changed_cells
from .reach import Reach
from .regions import Region, regions_of

Place = tuple[int, Any]  # a holder's id and a key in it, or the address of a storage


def place_of(memory: Tensor) -> Place:
    return memory.untyped_storage().data_ptr(), Region


def _gradient_state(tensor: Tensor) -> tuple[int, int] | None:
    return None if tensor.grad is None else (id(tensor.grad), version_of(tensor.grad))


class Changes:
    """Saves the state before a call, and compares it afterwards.

    Only what the call changed stays saved, so a large model is copied once and never restored.
    """

    def __init__(self, reach: Reach, saved: Iterable[Tensor], restores_objects: bool) -> None:
        """Of the other tensors within reach, a change is seen but can't be undone."""
        self.reach, self._restores_objects = reach, restores_objects
        saved = list({id(tensor): tensor for tensor in saved}.values())
        tensors = {id(tensor): tensor for tensor in (*saved, *reach.tensors)}.values()
        self._leaves = [tensor for tensor in tensors if tensor.requires_grad and tensor.is_leaf]
        self._gradients = {id(leaf): (leaf.grad, _gradient_state(leaf)) for leaf in self._leaves}
        self._versions = {id(tensor): version_of(tensor) for tensor in tensors}
        self.regions = regions_of(saved)
        self._before = {region: region.bytes.clone() for region in self.regions}
        self.written: list[Tensor] = []
        self.altered: list[Tensor] = []  # written with other values than they had
        self.differentiated: list[Tensor] = []  # leaves whose `.grad` the call changes
        self.cells: list[Cell] = []  # those that must be restored
        self._orders: dict[Entries, Items] = {}  # each changed dict's keys after the call

    def changed_cells(self) -> list[Cell]:
        """All that differ from the start just now."""
        with gc_paused():
            return [cell for holder in self.reach.holders for cell in changed_cells(holder)]

    def call_ended(self, found: list[Cell], left_alone: Collection[Place] = ()) -> None:
        """Compare the tensors, and take the changed cells that we are to restore."""
        self.cells = [
            cell for cell in found if self._is_ours(cell) and cell.place not in left_alone
        ]
        reshaped = {id(cell.holder.target) for cell in found if type(cell.before) is Layout}
        self.regions = [region for region in self.regions if region.is_intact]
        self._before = {region: self._before[region] for region in self.regions}
        for region in self.regions:
            # Both are needed: a custom kernel bumps no version, and a write may change no bit.
            bumped = [t for t in region.tensors if version_of(t) != self._versions[id(t)]]
            altered = region.differing(self._before[region], reshaped)
            self.altered += altered
            self.written += altered or bumped
            if not (altered or bumped):
                del self._before[region]
        states = ((leaf, self._gradients[id(leaf)][1]) for leaf in self._leaves)
        self.differentiated = [leaf for leaf, state in states if _gradient_state(leaf) != state]
        changed = (cell.holder for cell in self.cells if isinstance(cell.holder, Entries))
        self._orders = {holder: holder.keys() for holder in changed}

    def _is_ours(self, cell: Cell) -> bool:
        """Whether we restore it."""
        kinds = {type(value).__name__ for value in (cell.before, cell.after)}
        if not self._restores_objects or kinds == {"DTensor", nn.Parameter.__name__}:
            return False  # FSDP swaps such parameters itself, and keeps track of which is in place
        holds_tensor = isinstance(cell.before, Tensor)
        return not cell.holder.is_global or cell.is_consumed or holds_tensor

    def changed_objects(self) -> set[int]:
        """The ids of the containers and tensors whose cells are restored."""
        return {id(cell.holder.target) for cell in self.cells}

    def unsaved_writes(self) -> list[Tensor]:
        """The tensors that have been written to by now, and that we don't restore."""
        restored = {id(tensor) for region in self._before for tensor in region.tensors}
        others = (t for t in self.reach.tensors if id(t) not in restored and type(t) is Tensor)
        return [tensor for tensor in others if version_of(tensor) != self._versions[id(tensor)]]

    def places(self) -> set[Place]:
        """Of the cells and the memory that the call changed."""
        return {*(cell.place for cell in self.cells), *(place_of(r.bytes) for r in self._before)}

    def touched(self) -> set[Place]:
        """The places whose values the call altered, and those through which these are reached."""
        found, altered = self.reach.places, set(map(id, self.altered))
        starts: list[tuple[Holder | None, Any]] = [(cell.holder, cell.key) for cell in self.cells]
        starts += (found[tensor][:2] for tensor in altered if tensor in found)
        places = {place_of(r.bytes) for r in self._before if altered & set(map(id, r.tensors))}
        for holder, key in starts:
            while holder:
                places.add((id(holder.target), key))
                key, holder = holder.via, holder.parent
        return places

    def changes(self, region: Region) -> bool:
        return region in self._before

    def content(self, region: Region) -> Tensor:
        """The region's bytes as they were before the call."""
        return self._before.get(region, region.bytes)

    def first_gradient(self, leaf: Tensor) -> Tensor | None:
        """The `.grad` that the call met."""
        return self._gradients[id(leaf)][0] if id(leaf) in self._gradients else None

    def restore_cells(self, but: Collection[Place] = ()) -> None:
        for cell in self.cells:
            if cell.place not in but:
                cell.holder.write(cell.key, cell.before)
        for holder in self._orders:
            if not any(id(holder.target) == owner for owner, _ in but):
                holder.reorder(Items(holder.saved))

    def rewind(self, but: Collection[Place] = ()) -> None:
        """Put all back as it was before the call, but for these values."""
        self.restore_cells(but)
        for region, content in self._before.items():
            if place_of(region.bytes) not in but:
                region.bytes.copy_(content)
        for leaf in self.differentiated:
            leaf.grad = self.first_gradient(leaf)

    def redo(self) -> None:
        """Put all as the call left it. It works only inside `kept`."""
        for cell in self.cells:
            cell.holder.write(cell.key, cell.after)
        for holder, keys in self._orders.items():
            holder.reorder(keys)
        for region, content in self._after.items():
            region.bytes.copy_(content)
        for leaf, gradient in zip(self._leaves, self._last_gradients, strict=True):
            if leaf.grad is not gradient:
                leaf.grad = gradient

    @contextlib.contextmanager
    def kept(self, also_later_changes: bool) -> Iterator[None]:
        """On exit, restore everything to how the call left it."""
        self._after = {region: region.bytes.clone() for region in self._before}
        self._last_gradients = [leaf.grad for leaf in self._leaves]
        try:
            yield
        finally:
            for cell in filter(self._is_ours, self.changed_cells() if also_later_changes else ()):
                cell.holder.write(cell.key, cell.before)
            self.redo()


@contextlib.contextmanager
def undone(call: Call) -> Iterator[None]:
    """On exit, all that the call can reach is as it was."""
    changes = Changes(reach := Reach(call), reach.tensors, restores_objects=True)
    try:
        yield
    finally:
        changes.call_ended(changes.changed_cells())
        changes.rewind()
