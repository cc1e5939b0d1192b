"""The first call, and what must be undone so that every later call does the same work."""

import contextlib
from collections.abc import Collection, Iterator
from typing import Any

from ..errors import CaseError, first_line, is_out_of_memory
from ..gc_pause import gc_paused
from ..torch_compat import compilations, is_overwritten, pending_collectives, tree_leaves
from .call import Call
from .changes import Changes, Place
from .conditions import Conditions
from .deferred import Finisher, is_handle, is_lazy
from .global_state import Randomness
from .holders import Cell, Items, same
from .outcome import Outcome
from .reach import Reach
from .set_up import SetUpSearch, Trial
from .tensors import regions_size, tensors_in
from .unreal import refusing_interpreters, require_real_tensors

_MOST_TRIALS = 5


@contextlib.contextmanager
def as_repeat() -> Iterator[None]:
    """Explain an error in any call but the first, which has worked."""
    try:
        yield
    except Exception as error:
        if isinstance(error, CaseError) or is_out_of_memory(error):
            raise
        raise CaseError(
            f"the first call worked, and a repeat raised {first_line(error)}. It uses up something "
            "that can't be put back, such as an iterator or a database. Renew that before each "
            "call, with devperf.configure(setup=...) or pedantic's setup"
        ) from None


class FirstCall:
    """The call on the caller's own objects. It may compile, so it is never a sample."""

    def __init__(self, call: Call, conditions: Conditions) -> None:
        self.call, self.conditions, device = call, conditions, conditions.device
        self._finisher = Finisher(device.streams.timeout)
        self._stored_handles: list[Cell] = []
        self._left_to_setup: set[Place] = set()
        self._kept: set[Place] = set()  # the one-time set-up
        call.prepare()
        require_real_tensors(call.inputs, [*call.inputs, *call.owned])
        self.changes = self._first = self._watch()
        self.spent = self.changes.reach.spent()  # those that were used up before any call
        self.randomness = Randomness(device, self.changes.reach.generators)
        device.synchronize()
        start, pending = device.now(), pending_collectives()
        with refusing_interpreters():
            self.value = call.invoke()
        device.synchronize()
        self.seconds = device.now() - start
        self._finisher.waits_for_tensors = pending_collectives() > pending
        self._is_lazy = any(map(is_lazy, tree_leaves(self.value)))
        found = self.changes.changed_cells()
        self._stored_handles = list(filter(_holds_handle, found))
        try:
            result = self.finish(self.value)
        finally:
            self._finisher.close()
        if self.deferred:
            device.synchronize()
            self.seconds, found = device.now() - start, self.changes.changed_cells()
        self.changes.call_ended(found)
        self.compilations = compilations()
        self.outputs = tensors_in(result)
        require_real_tensors(self.outputs, [*self.outputs, *self.changes.reach.tensors])
        self.outcome = Outcome.of(result)
        if self.changes.reach.has_lazy_module:
            call.forget_parameters()

    @property
    def deferred(self) -> list[str]:
        """The kinds of deferred work that the call leaves."""
        return sorted(self._finisher.kinds)

    def finish(self, value: Any) -> Any:
        """Complete the deferred work in a call's result, and in the handles that it has stored."""
        for cell in self._stored_handles:
            self._finisher(list(filter(is_handle, _leaves(cell.read()))))
        return self._finisher(value)

    @contextlib.contextmanager
    def repeatable(self) -> Iterator[None]:
        """Inside, `changes` tells what to undo before each call. On exit all is as after one."""
        call, returned = self.call, Outcome.of(self.outputs)
        try:
            after = Randomness(self.conditions.device, self._first.reach.generators)
            with after.kept(), self._first.kept(also_later_changes=not call.setup):
                self._leave_to_setup()
                try:
                    self._keep_set_up()
                    yield
                finally:
                    if self.changes is not self._first:
                        self.changes.rewind()
        finally:
            self._finisher.close()
        # The caller gets a new result if we have used the first one up, or a graph's replay has.
        if self._is_lazy or self._is_overwritten(returned):
            self._first.rewind(but=self._kept)
            self.randomness.restore()
            call.prepare()
            self.value = call.invoke()

    def _is_overwritten(self, returned: Outcome) -> bool:
        """A graph's replays all write to the same outputs, and torch doesn't always mark that."""
        if any(map(is_overwritten, self.outputs)):
            return True
        if self.conditions.comm:  # one rank alone might then call again, and hang
            return False
        self.conditions.device.synchronize()
        return bool(Outcome.of(self.outputs).difference(returned, tolerance=0))

    @contextlib.contextmanager
    def later_calls_undone(self, tensors: bool) -> Iterator[None]:
        """Also undoes what the first call didn't change, such as a step in every tenth call."""
        changes = self._watch(tensors)
        try:
            yield
        finally:
            changes.call_ended(changes.changed_cells(), self._left_to_setup)
            changes.rewind()

    def _watch(self, tensors: bool = True) -> Changes:
        call, conditions = self.call, self.conditions
        with gc_paused():  # or it would walk the growing list of holders again and again
            reach = Reach(call)
        if not tensors:
            return Changes(reach, (), conditions.options.restore)
        given = [*call.arguments, *call.owned, *call.captured]
        given += [t.grad for t in given if t.is_leaf and t.grad is not None]
        conditions.check_room(2 * regions_size(given))  # saved before and after the call
        everything = [*given, *reach.tensors]
        fits = 2 * regions_size(everything) <= conditions.device.free_memory()
        restores = conditions.options.restore
        return Changes(reach, everything if fits and restores else given, restores)

    def _leave_to_setup(self) -> None:
        """Find the values that the user's `setup` resets, with one more round. We leave those."""
        first = self._first
        if self.call.setup and self.conditions.on_any_rank(first.cells):
            with as_repeat():
                self.call.prepare()
                self._left_to_setup = {c.place for c in first.cells if not same(c.read(), c.after)}
                first.cells = [c for c in first.cells if c.place not in self._left_to_setup]
                first.rewind()
                self.finish(self.call.invoke())
                self.conditions.device.synchronize()

    def _keep_set_up(self) -> None:
        """Start every later call with the one-time set-up in place."""
        search = SetUpSearch(Trial(self._first, self.outcome), bool(self.call.setup))
        for number in range(_MOST_TRIALS + 1):
            kept = search.kept = search.kept if number < _MOST_TRIALS else set()
            if not self.conditions.on_any_rank(kept or self._first.reach.has_lazy_module):
                return
            trial = self._trial(kept)
            if not self.conditions.on_any_rank(not search.passes(trial)):
                self.changes, self._kept = trial.changes, search.kept
                self.outcome = trial.outcome or self.outcome
                return
            trial.changes.rewind()

    def _trial(self, kept: Collection[Place]) -> Trial:
        """One call from the first call's start, but with these changes in place."""
        self._first.redo()
        self._first.rewind(but=kept)
        self.randomness.restore()
        with as_repeat():
            self.call.prepare()
        changes, outcome = self._watch(), None
        with contextlib.suppress(Exception):  # the state that was tried may be inconsistent
            result = self.finish(self.call.invoke())
            self.conditions.device.synchronize()
            outcome = Outcome.of(result)
        changes.call_ended(changes.changed_cells(), self._left_to_setup)
        return Trial(changes, outcome)


def _leaves(value: Any) -> list[Any]:
    return list(value) if type(value) is Items else [value]


def _holds_handle(cell: Cell) -> bool:
    return any(map(is_handle, _leaves(cell.after)))
