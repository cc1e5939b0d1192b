"""Telling one-time set-up, which is neither undone nor timed, from state that a call consumes.

A change is set-up if the next call can start from it, leaves it alone, and has the same result and
the same other effects. Trial calls find that out, starting from a guess.
"""

from typing import NamedTuple

from .changes import Changes, Place
from .holders import ABSENT, WHOLE, Buffer, Cell, Entries, Items, Position
from .outcome import EXACT, Outcome


class Trial(NamedTuple):
    """What one call changed and returned."""

    changes: Changes
    outcome: Outcome | None  # None if it raised


class SetUpSearch:
    """Holds the guess, as `kept`, and narrows it after each trial that fails."""

    def __init__(self, first: Trial, has_setup: bool) -> None:
        self._first, self._cells, self._has_setup = first, first.changes.cells, has_setup
        self.kept = _candidates(self._cells)
        self._may_widen = any(_is_guard(cell) for cell in self._cells)

    def passes(self, trial: Trial) -> bool:
        """Whether the guess was right. If it wasn't, `kept` becomes the next one."""
        kept = self.kept
        if again := self._changed_again(trial.changes):
            self.kept = kept - again
            return self._only_counts(again, trial)
        # With the user's `setup`, a trial may work on other objects than the first call did.
        undone = self._first.changes.places() - kept
        skipped = set() if self._has_setup else undone - trial.changes.places()
        if not kept or (not skipped and self._has_same_result(trial, undone)):
            return True
        consumed = {cell.place for cell in self._cells if _has_shrunk(cell)}
        if self._may_widen and skipped and not skipped & consumed and not self._returns_nothing:
            self.kept, self._may_widen = kept | skipped, False  # what a flag guards is set-up too
        else:  # undo whole objects, whose attributes may depend on each other, and at last all
            whole = {place for place in kept if place[0] in {holder for holder, _ in undone}}
            self.kept, self._may_widen = kept - whole if whole else set(), False
        return False

    def _only_counts(self, again: set[Place], trial: Trial) -> bool:
        """Whether a counter at zero triggered the set-up. Later calls then start from one."""
        first, outcome = self._first, trial.outcome
        counters = {cell.place for cell in self._cells if type(cell.after) is int}
        if not (self.kept and again <= counters and outcome and first.outcome):
            return False
        same_effects = trial.changes.places() == first.changes.places() - self.kept
        same_result = not outcome.difference(first.outcome, tolerance=EXACT)
        return same_effects and same_result and not self._returns_nothing

    @property
    def _returns_nothing(self) -> bool:
        return self._first.outcome == Outcome.of(None)

    def _changed_again(self, changes: Changes) -> set[Place]:
        # A dict that gains another key on each call is no memo, though its old keys stay.
        known = {cell.place for cell in self._cells}
        growing = {cell.place[0] for cell in changes.cells if cell.place not in known}
        return (self.kept & changes.touched()) | {p for p in self.kept if p[0] in growing}

    def _has_same_result(self, trial: Trial, undone: set[Place]) -> bool:
        first = self._first
        if trial.outcome is None or first.outcome is None:
            return False
        if first.changes.reach.has_lazy_module:  # which drew random numbers that the trial didn't
            return True
        has_flag = any(type(cell.after) is bool for cell in self._cells)
        has_table = len(trial.changes.reach.tensors) > len(first.changes.reach.tensors)
        if self._returns_nothing and not (undone or has_flag or has_table):
            return False  # the changes are all that the call does, so they set nothing up
        return not trial.outcome.difference(first.outcome)


def _candidates(cells: list[Cell]) -> set[Place]:
    """Set-up adds or replaces objects, or flips flags. Numbers count only beside such a change."""
    added = [c for c in cells if not (c.is_consumed or isinstance(c.holder, Buffer | Position))]
    added = [c for c in added if c.key is not WHOLE or not isinstance(c.holder, Entries)]
    objects = {cell.place[0] for cell in added if type(cell.before) not in (int, float)}
    return {cell.place for cell in added if cell.place[0] in objects}


def _is_guard(cell: Cell) -> bool:
    """Whether it is a flag, or an attribute that has been given its first value."""
    is_new = cell.before is None or cell.before is ABSENT
    return type(cell.after) is bool or (is_new and type(cell.holder) is not Entries)


def _has_shrunk(cell: Cell) -> bool:
    return cell.is_consumed and (type(cell.before) is Items or type(cell.holder) is Entries)
