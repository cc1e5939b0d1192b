"""The rule for state: what is put back, so that every call does the work of the first.

All that the first call changes is put back, except for lazy initialization. That is a value which
was absent or empty, which the first call fills in, and which a second call leaves alone while it
otherwise does the same. A result that is only remembered is computed again.
"""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from torch import Tensor

from ...compat.torch_internals import version_of
from ...errors import CaseError, as_repeat
from ..call import Call
from ..conditions import Conditions
from ..randomness import Randomness
from ..result_summary import ResultSummary
from ..tensors import is_plain
from .changes import Changes, Place, place_of
from .holders import ABSENT, Table
from .other_writers import without_other_writers
from .reach import Reach
from .snapshot import Snapshot


class Restorer:
    """Make it before the first call, and tell it of that one with `note_call`."""

    def __init__(
        self, call: Call, conditions: Conditions, repeat: Callable[[], ResultSummary]
    ) -> None:
        self._call = call
        self._conditions = conditions
        self._repeat = repeat
        self._left_to_setup: set[Place] = set()
        self._tables: dict[Table, set[Any]] = {}  # those that it adds to, with the keys that stay
        self._initialized: list[Snapshot] = []  # of what lazy initialization has made
        self.snapshot = Snapshot.of(call, conditions.options.restore)
        too_large = self.snapshot.reach.too_large
        if too_large and conditions.options.restore:  # repeats could overwrite a file for good
            raise CaseError(
                f"{too_large}, which can't be put back. Map it for reading only, as with "
                'mode="r", or let repeats change it with restore=False'
            )
        self.randomness = Randomness(conditions.device, self.snapshot.reach.generators)

    def note_call(self, outcome: ResultSummary) -> None:
        self.outcome = outcome
        self.changes = self.snapshot.changes().without(self._left_to_setup)
        self._conditions.check_room(sum(region.size for region in self.changes.writes))
        self.written = self.snapshot.written(self.changes)
        self.differentiated = self.snapshot.differentiated(self.changes, self.written)

    @property
    def initialized_tensors(self) -> list[Tensor]:
        return [tensor for snapshot in self._initialized for tensor in snapshot.reach.tensors]

    def rewind(self, changes: Changes) -> None:
        """Make ready for a call that meets all as the first did, as far as these changes go."""
        changes.undo()
        self.randomness.restore()
        self._call.prepare()

    def restore_objects(self, running: Collection[Place] = ()) -> None:
        """Before a batch of calls. Tensors are left to the rotation, which has copies of them."""
        for cell in self.changes.cells:
            if cell.place not in running:
                cell.undo()
        for table, keys in self._tables.items():
            # Each call adds another key to a table of hooks, or to one by address.
            if not running and table.count() > len(keys):
                for key in table.read().keys() - keys:
                    table.write(key, ABSENT)

    @contextlib.contextmanager
    def repeatable(self, outputs: list[Tensor]) -> Iterator[None]:
        """Inside, `changes` tells what to undo before each call. On exit all is as after one."""
        reach = self.snapshot.reach
        with contextlib.ExitStack() as stack:
            stack.enter_context(Randomness(self._conditions.device, reach.generators).kept())
            self.changes.remember_results()
            self.changes = self._own(self.changes)
            self._leave_to_setup()
            stack.callback(self.changes.redo)
            if self._conditions.on_any_rank(reach.has_lazy_module):
                self._start_from_the_second_call()
                stack.callback(self.changes.undo)
            added = (cell.holder for cell in self.changes.cells if cell.before is ABSENT)
            tables = {holder for holder in added if isinstance(holder, Table)}
            self._keep_what_happens_once()
            self._keep_lazy_initialization(outputs)
            self._tables = {table: self.changes.keys_once_undone(table) for table in tables}
            self.snapshot = self.snapshot.renewed()
            if not self._call.setup:
                stack.enter_context(self.later_changes_undone(thorough=False))
            yield

    @contextlib.contextmanager
    def later_changes_undone(self, thorough: bool = True) -> Iterator[None]:
        """For what the first call didn't change, such as a step in every tenth call.

        Unless `thorough`, large memory is read only if torch has counted a write to it.
        """
        snapshots = [snapshot.renewed() for snapshot in (self.snapshot, *self._initialized)]
        try:
            yield
        finally:
            found = (each.changes(thorough).all for each in snapshots)
            later = Changes(change for changes in found for change in changes)
            later = later.without(self.changes.places | self._left_to_setup)
            self._own(later).undo()

    def own_changes(self) -> Changes:
        """Those so far, for a first call that has failed."""
        return self._own(self.snapshot.changes())

    def _own(self, changes: Changes) -> Changes:
        return without_other_writers(changes, self.snapshot.reach.mapped)

    def _leave_to_setup(self) -> None:
        """Find the values that the user's `setup` resets, with one more round. We leave those."""
        if self._call.setup and self._conditions.on_any_rank(self.changes.cells):
            with as_repeat():
                self._call.prepare()
                reset = (cell for cell in self.changes.cells if not cell.is_as_left())
                self._left_to_setup = {cell.place for cell in reset}
                self.changes = self.changes.without(self._left_to_setup)
                self.changes.undo()
                self._repeat()
                self.changes.redo()

    def _start_from_the_second_call(self) -> None:
        """A lazy module makes its parameters in the first, and that can't be undone."""
        with as_repeat():
            self.rewind(self.changes)
            self.snapshot = Snapshot.of(self._call, self._conditions.options.restore)
            self.note_call(self._repeat())
        self.changes.remember_results()

    def _keep_what_happens_once(self) -> None:
        """A global may be replaced by something that no repeat does again, such as an import.

        Undoing that would time code that the user's program runs only once, or never.
        """
        cells = (cell for cell in self.changes.cells if cell.holder.is_global)
        replaced = Changes(cell for cell in cells if not cell.adds_a_value)
        if not self._conditions.on_any_rank(replaced):
            return
        outcome, trial = self._tried(self.changes)
        trial.undo()
        if self._conditions.on_any_rank(outcome is None):
            return
        once = replaced.without(trial.places)
        once.redo()
        self.changes = self.changes.without(once.places)

    def _tried(self, undone: Changes) -> tuple[ResultSummary | None, Changes]:
        """Call once more, with these changes undone. There is no outcome if that raises."""
        with as_repeat():
            self.rewind(undone)
        start = self.snapshot.renewed()
        outcome = None
        with contextlib.suppress(Exception):  # the state that was tried may be inconsistent
            outcome = self._repeat()
        trial = start.changes(thorough=False, suspects=undone).without(self._left_to_setup)
        return outcome, self._own(trial)

    def _keep_lazy_initialization(self, outputs: list[Tensor]) -> None:
        on_any_rank = self._conditions.on_any_rank
        filled = {cell.place: cell for cell in self.changes.initializations}
        known = self.snapshot.reach.paths
        kept = {place: Snapshot(Reach({".": cell.after}, known)) for place, cell in filled.items()}
        for _ in range(2):  # the second trial is without what the first changed again
            if not on_any_rank(kept):
                return
            changed_again, does_the_same = self._trial(kept, outputs)
            if not on_any_rank(changed_again):
                if not on_any_rank(not does_the_same):
                    self.changes = self.changes.without(kept)
                    self._initialized = list(kept.values())
                return
            kept = {place: kept[place] for place in kept.keys() - changed_again}

    def _trial(self, kept: dict[Place, Snapshot], outputs: list[Tensor]) -> tuple[set[Place], bool]:
        """Call with these initialized. Which does it change, and does it do all else alike?"""
        rest = self.changes.without(kept)
        versions = list(map(version_of, outputs))
        outcome, trial = self._tried(rest)
        is_unwritten = versions == list(map(version_of, outputs))
        is_remembered = is_unwritten and self._holds_the_result(kept.values(), outputs)
        changed_again = kept.keys() & trial.places
        for place, snapshot in kept.items():
            inside = snapshot.changes().alterations
            if inside:
                changed_again.add(place)
                inside.undo()
        trial.undo()
        # With the user's `setup`, a trial may work on other objects than the first call did.
        has_same_effects = self._call.setup or trial.alterations.places == rest.alterations.places
        is_all_it_does = not rest and self.outcome == ResultSummary.of(None)
        has_same_result = outcome is not None and not outcome.difference(self.outcome)
        has_same_result = has_same_result and not is_remembered
        return changed_again, bool(has_same_effects and has_same_result and not is_all_it_does)

    def _holds_the_result(self, initialized: Iterable[Snapshot], outputs: list[Tensor]) -> bool:
        if self._conditions.device.is_virtual:  # where no kernel or replay writes anything
            return False
        places = {place_of(output) for output in outputs if is_plain(output)}
        held = {place_of(region.bytes) for each in initialized for region in each.regions}
        held -= {place_of(region.bytes) for region in self.snapshot.regions}
        return bool(places) and places <= held
