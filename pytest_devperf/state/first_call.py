"""The first call, and what is put back so that every later call does the same work.

All that the first call changes is put back, but for its set-up: the blanks that it fills in, if a
second call leaves those alone and otherwise does the same.
"""

import contextlib
from collections.abc import Callable, Collection, Iterator
from typing import Any

from torch import Tensor

from ..calls.call import Call
from ..calls.conditions import Conditions
from ..calls.deferred import Finisher, is_handle, is_lazy
from ..calls.footprint import bytes_beside
from ..calls.randomness import Randomness
from ..calls.tensors import tensors_in
from ..calls.unreal import refusing_interpreters, require_real_tensors
from ..compat.torch_internals import (
    compilations,
    forgo_backward,
    graphs_awaiting_backward,
    is_overwritten,
    pending_collectives,
    tree_leaves,
)
from ..errors import CaseError, first_line, is_out_of_memory
from .changes import Cell, Changes, Place
from .holders import ABSENT, Entries, Holder, Items, View
from .iterators import spent_in
from .other_threads import OtherThreads
from .outcome import Outcome
from .reach import Reach
from .snapshot import Snapshot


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
        self.call = call
        self.conditions = conditions
        self._finisher = Finisher(conditions.device.streams.timeout)
        self._stored_handles: list[Cell] = []
        self._left_to_setup: set[Place] = set()
        self._tables: dict[Holder, set[Any]] = {}  # the dicts that it added to, with their keys
        self._set_up: list[Snapshot] = []  # of what the set-up holds
        call.prepare()
        require_real_tensors(call.inputs, [*call.inputs, *call.owned])
        self._threads = OtherThreads()
        self.snapshot = self._watch()
        self.unreached_bytes = bytes_beside(self.reach.tensors)
        self.spent = spent_in(self.reach)  # the iterators that were used up before any call
        self.randomness = Randomness(conditions.device, self.reach.generators)
        result = self._run()
        self.moved_generators = self.randomness.moved()
        self.compilations = compilations()
        self.outputs = tensors_in(result)
        self._graphs = graphs_awaiting_backward(conditions.device.device)
        require_real_tensors(self.outputs, [*self.outputs, *self.reach.tensors])
        self.outcome = Outcome.of(result)
        self.changes = self.snapshot.changes()
        conditions.check_room(sum(region.size for region in self.changes.writes))
        self.written = self._written()
        self.differentiated = self._differentiated()
        self.has_lazy_module = self.reach.has_lazy_module
        if self.has_lazy_module:
            call.forget_parameters()

    @property
    def reach(self) -> Reach:
        return self.snapshot.reach

    @property
    def has_deferred_work(self) -> bool:
        return bool(self._finisher.kinds)

    @property
    def has_live_outputs(self) -> bool:
        """A compiled graph's replay takes them over, and then torch refuses to show them."""
        return not any(map(is_overwritten, self.outputs))

    def repeating(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """We hold the first outputs, and compiled graphs would wait for their backward pass."""
        graphs = self._graphs
        if not graphs:
            return fn

        def as_a_new_step(*args: Any, **kwargs: Any) -> Any:
            forgo_backward(graphs)
            return fn(*args, **kwargs)

        return as_a_new_step

    def _watch(self) -> Snapshot:
        call = self.call
        if self.conditions.options.restore:
            return Snapshot(Reach.of(call))
        given = [*call.arguments, *call.owned, *call.captured]
        gradients = [tensor.grad for tensor in given if tensor.is_leaf and tensor.grad is not None]
        return Snapshot(Reach.of(call), only=[*given, *gradients])

    def _run(self) -> Any:
        device = self.conditions.device
        device.synchronize()
        pending = pending_collectives()
        start = device.now()
        with refusing_interpreters():
            self.value = self.call.invoke()
        device.synchronize()
        self.seconds = device.now() - start
        self._finisher.waits_for_tensors = pending_collectives() > pending
        self._is_lazy = any(map(is_lazy, tree_leaves(self.value)))
        cells = self.snapshot.changed_cells()
        self._stored_handles = [cell for cell in cells if any(map(is_handle, _members(cell.after)))]
        with contextlib.closing(self._finisher):
            result = self.finish(self.value)
        if self.has_deferred_work:
            device.synchronize()
            self.seconds = device.now() - start
        return result

    def _written(self) -> list[Tensor]:
        """Of the views of one storage, only those that it wrote."""
        reshaped = any(isinstance(cell.holder, View) for cell in self.changes.cells)
        written = []
        for region, write in self.changes.writes.items():
            if len(region.tensors) == 1 or reshaped:
                written += region.tensors
            elif write.is_altered:
                written += region.differing(write.before)
            else:
                written += filter(self.snapshot.was_written, region.tensors)
        return written

    def _differentiated(self) -> list[Tensor]:
        """The leaves whose `.grad` it has replaced, or added to."""
        replaced = {id(cell.holder.target) for cell in self.changes.gradients}
        written = set(map(id, self.written))
        leaves = (tensor for tensor in self.reach.tensors if tensor.is_leaf)
        return [leaf for leaf in leaves if id(leaf) in replaced or id(leaf.grad) in written]

    def finish(self, value: Any) -> Any:
        """Complete the deferred work in a call's result, and in the handles that it has stored."""
        for cell in self._stored_handles:
            self._finisher(list(filter(is_handle, _members(cell.read()))))
        return self._finisher(value)

    def restore_objects(self, running: Collection[Place] = ()) -> None:
        """Before a batch of calls. Tensors are left to the rotation, which has copies of them."""
        for cell in self.changes.cells:
            if cell.place not in running:
                cell.undo()
        for table, keys in self._tables.items():
            # A table by address gains a key for each copy, and would soon spare all the work.
            if not running and len(table.target) > len(keys) and not self._threads.have_run():
                for key in table.read().keys() - keys:
                    table.write(key, ABSENT)

    @contextlib.contextmanager
    def repeatable(self) -> Iterator[None]:
        """Inside, `changes` tells what to undo before each call. On exit all is as after one."""
        returned = Outcome.of(self.outputs)
        with contextlib.ExitStack() as stack:
            stack.callback(self._finisher.close)
            stack.enter_context(Randomness(self.conditions.device, self.reach.generators).kept())
            self.changes.remember_results()
            self.changes = self._own(self.changes, self._call_again)
            self._leave_to_setup()
            stack.callback(self.changes.redo)
            if self.conditions.on_any_rank(self.has_lazy_module):
                self._start_from_the_second_call()
                stack.callback(self.changes.undo)
            self._keep_set_up()
            self.snapshot = self.snapshot.renewed()
            if not self.call.setup:
                stack.enter_context(self.later_changes_undone())
            yield
        # The caller gets a new result if we have used the first one up, or a graph's replay has.
        if self._is_lazy or self._is_overwritten(returned):
            self.changes.undo()
            self.randomness.restore()
            self.call.prepare()
            self.value = self.repeating(self.call.invoke)()

    @contextlib.contextmanager
    def later_changes_undone(self, again: Callable[[], object] | None = None) -> Iterator[None]:
        """For what the first call didn't change, such as a step in every tenth call."""
        snapshots = [snapshot.renewed() for snapshot in (self.snapshot, *self._set_up)]
        try:
            yield
        finally:
            found = (each.changes(thorough=False).all for each in snapshots)
            later = Changes(change for changes in found for change in changes)
            if again or not self._threads.have_run():
                self._own(later.without(self.changes.places | self._left_to_setup), again).undo()

    def _own(self, changes: Changes, again: Callable[[], object] | None) -> Changes:
        # One rank can't call again by itself.
        return self._threads.left_out_of(changes, None if self.conditions.comm else again)

    def _call_again(self) -> Outcome:
        self.randomness.restore()
        self.call.prepare()
        return self._outcome_of_a_call()

    def _outcome_of_a_call(self) -> Outcome:
        result = self.finish(self.repeating(self.call.invoke)())
        self.conditions.device.synchronize()
        return Outcome.of(result)

    def _is_overwritten(self, returned: Outcome) -> bool:
        """A graph's replays all write to the same outputs, and torch doesn't always mark that."""
        if not self.has_live_outputs:
            return True
        if self.conditions.comm:  # one rank alone might then call again, and hang
            return False
        self.conditions.device.synchronize()
        return bool(Outcome.of(self.outputs).difference(returned, tolerance=0))

    def _leave_to_setup(self) -> None:
        """Find the values that the user's `setup` resets, with one more round. We leave those."""
        if self.call.setup and self.conditions.on_any_rank(self.changes.cells):
            with as_repeat():
                self.call.prepare()
                reset = (cell for cell in self.changes.cells if not cell.is_as_left())
                self._left_to_setup = {cell.place for cell in reset}
                self.changes = self.changes.without(self._left_to_setup)
                self.changes.undo()
                self._outcome_of_a_call()
                self.changes.redo()

    def _start_from_the_second_call(self) -> None:
        """A lazy module makes its parameters in the first, and that can't be undone."""
        self.changes.undo()
        with as_repeat():
            self.randomness.restore()
            self.call.prepare()
            self.snapshot = self._watch()
            self.outcome = self._outcome_of_a_call()
        self.changes = self.snapshot.changes().without(self._left_to_setup)
        self.changes.remember_results()
        self.written = self._written()
        self.differentiated = self._differentiated()

    def _keep_set_up(self) -> None:
        filled = {cell.place: cell for cell in self.changes.cells if cell.fills_a_blank}
        for cell in filled.values():
            if cell.before is ABSENT and isinstance(cell.holder, Entries):
                self._tables[cell.holder] = set(cell.holder.read())
        known = self.reach.paths
        kept = {place: Snapshot(Reach({".": cell.after}, known)) for place, cell in filled.items()}
        for _ in range(2):  # the second trial is without what the first changed again
            if not self.conditions.on_any_rank(kept):
                return
            changed_again, does_the_same = self._trial(kept)
            if not self.conditions.on_any_rank(changed_again):
                if not self.conditions.on_any_rank(not does_the_same):
                    self.changes = self.changes.without(kept)
                    self._set_up = list(kept.values())
                return
            kept = {place: kept[place] for place in kept.keys() - changed_again}

    def _trial(self, kept: dict[Place, Snapshot]) -> tuple[set[Place], bool]:
        """Call with these blanks filled in. Which does it change, and does it do all else alike?"""
        rest = self.changes.without(kept)
        rest.undo()
        self.randomness.restore()
        with as_repeat():
            self.call.prepare()
        start = self.snapshot.renewed()
        outcome = None
        with contextlib.suppress(Exception):  # the state that was tried may be inconsistent
            outcome = self._outcome_of_a_call()
        trial = start.changes(thorough=False, suspects=rest).without(self._left_to_setup)
        if self._threads.have_run():
            trial = trial.without(trial.places - self.changes.places)
        changed_again = kept.keys() & trial.places
        for place, snapshot in kept.items():
            inside = snapshot.changes().alterations
            if inside:
                changed_again.add(place)
                inside.undo()
        trial.undo()
        # With the user's `setup`, a trial may work on other objects than the first call did.
        has_same_effects = self.call.setup or trial.alterations.places == rest.alterations.places
        is_all_it_does = not rest and self.outcome == Outcome.of(None)
        has_same_result = outcome is not None and not outcome.difference(self.outcome)
        return changed_again, bool(has_same_effects and has_same_result and not is_all_it_does)


def _members(value: Any) -> list[Any]:
    return list(value) if type(value) is Items else [value]
