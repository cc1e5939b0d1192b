"""The first call, which every later one must repeat."""

import contextlib
import gc
import itertools
import operator
import queue
import types
from collections.abc import Callable, Collection, Iterator
from typing import Any, Protocol

import torch

from .. import virtual_gpu
from ..compat.torch_internals import (
    compilations,
    forgo_backward,
    graphs_awaiting_backward,
    is_overwritten,
    pending_collectives,
    tree_leaves,
)
from .call import Call
from .conditions import Conditions
from .deferred import Finisher, is_handle, is_lazy
from .footprint import bytes_beside
from .result_summary import ResultSummary
from .state.changes import Cell, Changes, Place
from .state.holders import Items
from .state.objects import attributes_of
from .state.reach import Reach
from .state.restorer import Restorer
from .tensors import tensors_in
from .unreal import refusing_interpreters, require_real_tensors


class Repeater(Protocol):
    def __call__(self, keep: Callable[[Any], object] | None = None, /) -> Callable[[], None]:
        """Make ready for a call from the first state, and return the function that makes it."""


class FirstCall:
    """The call on the caller's own objects. It may compile, so it is never a sample."""

    def __init__(self, call: Call, conditions: Conditions) -> None:
        self.call = call
        self.conditions = conditions
        self._finisher = Finisher(conditions.device.streams.timeout)
        self._stored_handles: list[Cell] = []
        self._is_lazy = False  # its result does the work when it is consumed
        call.prepare()
        require_real_tensors(call.inputs, [*call.inputs, *call.owned])
        self.state = Restorer(call, conditions, self._repeat)
        self.unreached_bytes = bytes_beside(self.reach.tensors)
        self.spent = spent_in(self.reach)  # the iterators that were used up before any call
        result = self._run_on_a_virtual_gpu() if conditions.device.is_virtual else self._run()
        self.moved_generators = self.state.randomness.moved()
        self.compilations = compilations()
        self.outputs = tensors_in(result)
        self._graphs = graphs_awaiting_backward(conditions.device.device)
        require_real_tensors(self.outputs, [*self.outputs, *self.reach.tensors])
        self.state.note_call(ResultSummary.of(result))
        self.has_lazy_module = self.reach.has_lazy_module
        if self.has_lazy_module:
            call.forget_parameters()

    @property
    def reach(self) -> Reach:
        return self.state.snapshot.reach

    @property
    def has_deferred_work(self) -> bool:
        return bool(self._finisher.kinds)

    @property
    def has_live_outputs(self) -> bool:
        """A compiled graph's replay takes them over, and then torch refuses to show them."""
        return not any(map(is_overwritten, self.outputs))

    @contextlib.contextmanager
    def repeatable(self) -> Iterator[None]:
        """Make the repeats inside this. On exit all is as after one call."""
        returned = ResultSummary.of(self.outputs)
        outputs = self.outputs if self.has_live_outputs else []
        with contextlib.closing(self._finisher), self.state.repeatable(outputs):
            yield
        # The caller gets a new result if we have used the first one up, or a graph's replay has.
        if self._is_lazy or self._is_overwritten(returned):
            self.state.rewind(self.state.changes)
            self.value = self.repeating(self.call.invoke)()

    def one_call(
        self, keep: Callable[[Any], object] | None = None, running: Collection[Place] = ()
    ) -> Callable[[], None]:
        """Put back what the call changes, but for `running`, and return what repeats it.

        `keep` gets the result. Call this inside `repeatable`.
        """
        changes = self.state.changes
        self.state.restore_objects(running)
        Changes([*changes.writes.values(), *changes.gradients]).undo()
        self.call.prepare()
        callee = self.repeating(self.call.fn)
        hold = keep or id

        def run() -> None:
            result = callee(*self.call.args, **self.call.kwargs)
            hold(self.finish(result) if self.has_deferred_work else result)

        return run

    def repeating(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        """We hold the first outputs, and compiled graphs would wait for their backward pass."""
        graphs = self._graphs
        if not graphs:
            return fn

        def as_a_new_step(*args: Any, **kwargs: Any) -> Any:
            forgo_backward(graphs)
            return fn(*args, **kwargs)

        return as_a_new_step

    def finish(self, value: Any) -> Any:
        """Complete the deferred work in a call's result, and in the handles that it has stored."""
        for cell in self._stored_handles:
            self._finisher(_handles_in(cell.read()))
        return self._finisher(value)

    def _run_on_a_virtual_gpu(self) -> Any:
        """A call that doesn't fit runs again without a limit, so that its trace tells why not.

        Repeats have a limit only if the call handles the error, since we hold what it has made.
        """
        held = virtual_gpu.held()
        failures = virtual_gpu.failures()
        with contextlib.suppress(torch.OutOfMemoryError):
            result = self._run()
            has_run_out = virtual_gpu.failures() > failures
            kept = max(virtual_gpu.held() - held, 0)
            virtual_gpu.allow_beyond_capacity(kept if has_run_out else virtual_gpu.UNLIMITED)
            return result
        virtual_gpu.allow_beyond_capacity(virtual_gpu.UNLIMITED)
        self.state.rewind(self.state.own_changes())
        return self._run()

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
        cells = self.state.snapshot.changed_cells()
        self._stored_handles = [cell for cell in cells if _handles_in(cell.after)]
        with contextlib.closing(self._finisher):
            result = self.finish(self.value)
        if self.has_deferred_work:
            device.synchronize()
            self.seconds = device.now() - start
        return result

    def _repeat(self) -> ResultSummary:
        result = self.finish(self.repeating(self.call.invoke)())
        self.conditions.device.synchronize()
        return ResultSummary.of(result)

    def _is_overwritten(self, returned: ResultSummary) -> bool:
        """A graph's replays all write to the same outputs, and torch doesn't always mark that."""
        if not self.has_live_outputs:
            return True
        if self.conditions.comm:  # one rank alone might then call again, and hang
            return False
        self.conditions.device.synchronize()
        return bool(ResultSummary.of(self.outputs).difference(returned, tolerance=0))


def _handles_in(value: Any) -> list[Any]:
    members = value if type(value) is Items else [value]
    return list(filter(is_handle, members))


def spent_in(reach: Reach) -> set[str]:
    """Their paths."""
    return {reach.paths[id(each)] for each in reach.iterators if _is_spent(each)}


def _is_spent(source: Any, depth: int = 4) -> bool:
    """As far as that shows without taking an item."""
    if isinstance(source, types.GeneratorType):
        return source.gi_frame is None
    if isinstance(source, queue.Queue | queue.SimpleQueue):
        return source.empty()
    if hasattr(source, "__length_hint__"):
        return operator.length_hint(source, -1) == 0
    if isinstance(source, itertools.cycle) or not depth:
        return False
    # It may wrap another, as `map` and a DataLoader's iterator do.
    parts = [*gc.get_referents(source), *attributes_of(source).values()]
    parts += [item for part in parts if type(part) is tuple for item in part]
    return any(_is_spent(part, depth - 1) for part in parts if isinstance(part, Iterator))
