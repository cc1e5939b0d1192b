"""What a call has changed, and undoing or redoing that."""

import functools
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from torch import Tensor

from ...errors import CaseError, first_line
from .holders import ABSENT, WHOLE, Entries, File, Holder, Items, ViewLayout, same
from .regions import Region
from .spill import Saved, Spill
from .tensor_holders import Gradient

Place = tuple[int, Any]  # an object's id and a key in it, or the address of a storage

CURE = "Reset it in devperf.configure(setup=...), or leave objects alone with restore=False"


def place_of(memory: Tensor) -> Place:
    return memory.untyped_storage().data_ptr(), Region


class Cell(NamedTuple):
    """One value in an object."""

    holder: Holder
    key: Any
    before: Any
    after: Any

    @property
    def place(self) -> Place:
        return id(self.holder.target), self.key

    @property
    def path(self) -> str:
        return self.holder.path_of(self.key)

    @property
    def adds_a_value(self) -> bool:
        if type(self.before) is ViewLayout:
            return not self.before.view.numel()
        return self.before is ABSENT or self.before is None

    @property
    def is_consumed(self) -> bool:
        """Whether the call took something away."""
        if type(self.before) is Items and type(self.after) is Items:
            return len(self.after) < len(self.before)
        return self.before is not ABSENT and (self.after is ABSENT or self.after is None)

    @property
    def only_accumulates(self) -> bool:
        """Whether it is a number, or a container or a file that has only grown."""
        if type(self.before) is Items and type(self.after) is Items:
            grew = len(self.after) > len(self.before)
            return grew or getattr(self.holder.target, "maxlen", None) == len(self.after)
        if isinstance(self.holder, File) and type(self.before) is type(self.after) is not int:
            return bool(self.after.startswith(self.before))
        return self.before is ABSENT or type(self.after) in (int, float)

    def read(self) -> Any:
        content = self.holder.read()
        is_order = self.key is WHOLE and isinstance(self.holder, Entries)
        return Items(content) if is_order else content.get(self.key, ABSENT)

    def is_as_met(self) -> bool:
        return same(self.read(), self.before)

    def is_as_left(self) -> bool:
        return same(self.read(), self.after)

    def undo(self) -> None:
        try:
            self.holder.write(self.key, self.before)
        except (RuntimeError, TypeError, ValueError, BufferError) as error:
            raise CaseError(
                f"{self.path} can't be put back ({first_line(error)}). {CURE}"
            ) from None

    def redo(self) -> None:
        self.holder.write(self.key, self.after)


@dataclass(eq=False)
class Write:
    """Memory that the call has written to."""

    region: Region
    saved: Saved
    is_altered: bool  # and not only written again with the same bits
    result: Saved | None = None

    @property
    def place(self) -> Place:
        return place_of(self.region.bytes)

    @functools.cached_property
    def before(self) -> Tensor:
        """Its first content, on its own device."""
        return self.saved.copy_to(self.region.bytes.clone())

    def is_as_met(self) -> bool:
        return not self.saved.differs_from(self.region.bytes)

    def is_as_left(self) -> bool:
        assert self.result
        return not self.result.differs_from(self.region.bytes)

    def undo(self) -> None:
        if self.region.is_intact:
            self.saved.copy_to(self.region.bytes)

    def redo(self) -> None:
        assert self.result
        if self.region.is_intact:
            self.result.copy_to(self.region.bytes)


Change = Cell | Write


class Changes:
    """Some changes, which are undone and redone together."""

    def __init__(self, changes: Iterable[Change] = ()) -> None:
        self.all = list(changes)
        cells = [change for change in self.all if isinstance(change, Cell)]
        self.cells = [cell for cell in cells if not isinstance(cell.holder, Gradient)]
        self.gradients = [cell for cell in cells if isinstance(cell.holder, Gradient)]
        self.writes = {change.region: change for change in self.all if isinstance(change, Write)}

    def __bool__(self) -> bool:
        return bool(self.all)

    @property
    def places(self) -> set[Place]:
        return {change.place for change in self.all}

    @property
    def alterations(self) -> "Changes":
        return self.only(lambda change: isinstance(change, Cell) or change.is_altered)

    @property
    def initializations(self) -> list[Cell]:
        """A 0 counts as empty only beside a new value, as a length does. Alone it is a position."""
        added = [cell for cell in self.cells if cell.adds_a_value]
        kinds = (bool, int) if added else (bool,)
        return added + [c for c in self.cells if type(c.before) in kinds and not c.before]

    def keys_once_undone(self, holder: Holder) -> set[Any]:
        keys = set(holder.read())
        for cell in self.cells:
            if cell.holder is holder and cell.before is ABSENT:
                keys.discard(cell.key)
            elif cell.holder is holder and cell.key is not WHOLE:
                keys.add(cell.key)
        return keys

    def only(self, condition: Callable[[Change], bool]) -> "Changes":
        return Changes(filter(condition, self.all))

    def without(self, places: Collection[Place]) -> "Changes":
        return self.only(lambda change: change.place not in places)

    def remember_results(self) -> None:
        """Call this while all is as the call left it. Only then can the changes be redone."""
        spill = Spill()
        for write in self.writes.values():
            write.result = spill.save(write.region.bytes)

    def undo(self) -> None:
        for change in self.all:
            change.undo()

    def redo(self) -> None:
        for change in self.all:
            change.redo()
