"""All that a call can reach as it is at one moment, to tell later what has changed."""

import contextlib
import copy
from collections.abc import Iterable, Iterator

from torch import Tensor, nn

from ...compat.torch_internals import version_of
from ...devices.protocol import Device
from ...errors import CaseError
from ...gc_pause import gc_paused
from ..call import Call
from ..randomness import Randomness
from ..tensors import is_leaf
from .changes import CURE, Cell, Changes, Write
from .holders import ABSENT, WHOLE, Content, Entries, Holder, Items, same
from .other_writers import without_other_writers
from .reach import Reach
from .regions import regions_of
from .spill import Spill
from .tensor_holders import Gradient, TensorView


class Snapshot:
    """The content of each object, and the bytes of each tensor."""

    def __init__(self, reach: Reach, only: Iterable[Tensor] | None = None) -> None:
        """With `only`, nothing but these tensors and all gradients will count as changed."""
        self.reach = reach
        self._restores_objects = only is None
        self._contents = reach.contents
        self.regions = regions_of([*reach.tensors, *reach.arrays] if only is None else only)
        spill = Spill()
        self._saved = {region: spill.save(region.bytes) for region in self.regions}
        self._note_versions()

    @staticmethod
    def of(call: Call, restores_objects: bool = True) -> "Snapshot":
        if restores_objects:
            return Snapshot(Reach.of(call))
        given = [*call.arguments, *call.owned, *call.captured]
        gradients = [tensor.grad for tensor in given if is_leaf(tensor) and tensor.grad is not None]
        return Snapshot(Reach.of(call), only=[*given, *gradients])

    def _note_versions(self) -> None:
        tensors = (tensor for region in self.regions for tensor in region.tensors)
        self._versions = {id(each): version_of(each) for each in (*tensors, *self.reach.tensors)}

    def renewed(self) -> "Snapshot":
        """With the objects as they are now. The bytes, which are costly, stay those of this one."""
        renewed = copy.copy(self)
        with gc_paused():
            renewed._contents = {holder: holder.read() for holder in self._contents}
        renewed._note_versions()
        return renewed

    def changed_cells(self) -> list[Cell]:
        """All of them, whether or not they are put back."""
        with gc_paused():
            contents = self._contents.items()
            return [cell for holder, old in contents for cell in _differences(holder, old)]

    def _was_written(self, tensor: Tensor) -> bool:
        """By torch's own count, which a custom kernel doesn't add to."""
        return version_of(tensor) != self._versions[id(tensor)]

    def changes(self, thorough: bool = True, suspects: Changes | None = None) -> Changes:
        """Those that are put back. Unless `thorough`, large memory is read only if suspected."""
        for tensor in self.reach.tensors:
            if tensor.is_mkldnn and self._was_written(tensor):
                raise CaseError(f"{self.reach.paths[id(tensor)]} can't be put back. {CURE}")
        writes = []
        for region, saved in self._saved.items():
            is_counted = any(map(self._was_written, region.tensors))
            is_suspect = is_counted or bool(suspects and region in suspects.writes)
            if region.is_intact and (thorough or is_suspect or saved.is_small):
                is_altered = saved.differs_from(region.bytes)
                if is_altered or is_counted:
                    writes.append(Write(region, saved, is_altered))
        return Changes([*filter(self._is_put_back, self.changed_cells()), *writes])

    def written(self, changes: Changes) -> list[Tensor]:
        """Of the views of one storage, only those that were written."""
        reshaped = any(isinstance(cell.holder, TensorView) for cell in changes.cells)
        written = []
        for region, write in changes.writes.items():
            if len(region.tensors) == 1 or reshaped:
                written += region.tensors
            elif write.is_altered:
                written += region.differing(write.before)
            else:
                written += filter(self._was_written, region.tensors)
        return written

    def differentiated(self, changes: Changes, written: list[Tensor]) -> list[Tensor]:
        """The leaves whose `.grad` was replaced, or added to."""
        replaced = {id(cell.holder.target) for cell in changes.gradients}
        added_to = set(map(id, written))
        leaves = (tensor for tensor in self.reach.tensors if is_leaf(tensor))
        return [leaf for leaf in leaves if id(leaf) in replaced or id(leaf.grad) in added_to]

    def _is_put_back(self, cell: Cell) -> bool:
        if isinstance(cell.holder, Gradient):
            return True
        kinds = {type(cell.before).__name__, type(cell.after).__name__}
        if kinds == {"DTensor", nn.Parameter.__name__}:
            return False  # FSDP swaps such parameters itself, and keeps track of which is in place
        return self._restores_objects and not (cell.holder.is_global and cell.only_accumulates)


def _differences(holder: Holder, old: Content) -> list[Cell]:
    new = holder.read()
    has_its_order = len(new) >= len(old) and all(map(same, old, new))
    if has_its_order and len(old) == len(new) and all(map(same, old.values(), new.values())):
        return []
    cells = []
    for key in old | new:
        cell = Cell(holder, key, old.get(key, ABSENT), new.get(key, ABSENT))
        if not same(cell.before, cell.after):
            cells.append(cell)
    if isinstance(holder, Entries) and not has_its_order:  # it is the state of an LRU cache
        cells.append(Cell(holder, WHOLE, Items(old), Items(new)))
    return cells


@contextlib.contextmanager
def undone(call: Call, device: Device) -> Iterator[Snapshot]:
    """On exit, all that the call can reach is as it was, and so are the random generators."""
    snapshot = Snapshot.of(call)
    try:
        with Randomness(device, snapshot.reach.generators).kept():
            yield snapshot
    finally:
        without_other_writers(snapshot.changes(), snapshot.reach.mapped).undo()
