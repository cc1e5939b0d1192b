"""The state that may run on from call to call. Restoring it would hide rare costs and leaks."""

import collections
import enum
import re
from collections.abc import Collection
from typing import Any

from torch import Tensor, nn

from ...calls.first_call import FirstCall
from ...calls.result_summary import EXACT, ResultSummary
from ...calls.state.changes import Cell, Place, Write
from ...calls.state.holders import ABSENT, ATOMS, Entries, Items
from ...compat.torch_internals import recompile_guard
from ...errors import is_out_of_memory
from ..rotation import Rotation

_TORCHS_COUNTERS = ("step']", "num_batches_tracked']")  # they cause no rare work
_MOST_TRIALS = 8  # each costs two calls


class RunningState:
    """State runs on if two calls in a row then give the same result.

    A cache of keys or a position must stay put: later calls would do other work, or overflow it.
    """

    def __init__(self, first: FirstCall, rotation: Rotation) -> None:
        self._first = first
        self._rotation = rotation
        self.unstable_guard = ""  # of compiled code, which fails once the state moves on
        # What a call uses up would run out.
        self._cells = [cell for cell in first.state.changes.cells if not cell.is_consumed]
        # Counters and containers of one name, as in each layer, are tried together.
        self._counters: dict[str, set[Place]] = collections.defaultdict(set)
        self._containers: dict[str, set[Place]] = collections.defaultdict(set)
        for cell in self._cells:
            if _is_in_a_container(cell):
                self._containers[_last_name(cell.holder.path)].add(cell.place)
            elif _may_steer(cell.after):
                self._counters[_last_name(cell.path)].add(cell.place)
        for write in first.state.changes.writes.values():
            path = self._counter_path(write)
            if path:
                self._counters[_last_name(path)].add(write.place)
        self._groups = self._counters | self._containers
        self._counting: set[Place] = set().union(*self._groups.values())
        self.places = self._counting | {cell.place for cell in self._cells}

    @property
    def counts(self) -> bool:
        """Whether it has a counter, a flag or a container, which may set other work off."""
        return bool(self.places & self._counting)

    @property
    def may_count_for_long(self) -> bool:
        """An optimizer's state gains an entry for each parameter, and only in its first step."""
        per_parameter = {cell.place for cell in self._cells if isinstance(cell.key, nn.Parameter)}
        return bool(self.places & self._counting - per_parameter)

    @property
    def growing(self) -> list[str]:
        return [name for name, places in self._containers.items() if places & self.places]

    def choose(self) -> None:
        """Narrow `places` down to those that may run on."""
        conditions = self._first.conditions
        data = [w for w in self._first.state.changes.writes.values() if w.place not in self.places]
        has_a_guard = any(type(cell.after) in (bool, int) for cell in self._cells)
        if conditions.on_any_rank(data and has_a_guard):
            # A flag or a length may guard a tensor that is filled once, and then both must run on.
            everything = self.places | {write.place for write in data}
            may_run = self._may_run(everything)
            if may_run and not conditions.on_any_rank(not all(w.is_as_left() for w in data)):
                self.places = everything
                return
        if not self._may_run(self.places):
            count = int(conditions.device.least(min(len(self._groups), _MOST_TRIALS)))
            groups = [self._groups[name] for name in sorted(self._groups)[:count]]
            self.places = set().union(*filter(self._may_run, groups))

    def _counter_path(self, write: Write) -> str:
        reach = self._first.reach
        tensor = write.region.tensors[0]
        is_one = tensor.is_cpu and tensor.numel() == 1 and not tensor.requires_grad
        path = reach.paths[id(tensor)] if is_one and id(tensor) in reach.shared else ""
        return "" if path.endswith(_TORCHS_COUNTERS) else path

    def _may_run(self, places: Collection[Place]) -> bool:
        try:
            restored = self._outcome(running=())
            written = self._written_bytes()
            differs = bool(self._outcome(places).difference(restored, tolerance=EXACT))
            differs = differs or any(map(_lie_apart, written, self._written_bytes()))
        except Exception as error:  # the state that was tried may be inconsistent
            if is_out_of_memory(error):
                raise
            self.unstable_guard = self.unstable_guard or recompile_guard(error)
            differs = True
        return not self._first.conditions.on_any_rank(differs)

    def _outcome(self, running: Collection[Place]) -> ResultSummary:
        results: list[Any] = []
        work = self._rotation.batch(1, keep=results.append, running=running)
        self._first.state.randomness.restore()
        work()
        self._first.conditions.device.synchronize()
        return ResultSummary.of(results[0])

    def _written_bytes(self) -> list[Tensor]:
        """Masks, for a call whose result can't show that it writes at a moving position."""
        if self._first.outputs:
            return []
        writes = self._first.state.changes.writes.values()
        data = (write for write in writes if write.place not in self._counting)
        return [write.region.bytes != write.before for write in data]


def _lie_apart(one: Tensor, other: Tensor) -> bool:
    return bool(one.any() and other.any() and not (one & other).any())


def _may_steer(value: Any) -> bool:
    """Whether it is a count, a flag, the name of a stage, or the function to call next."""
    return type(value) in ATOMS or isinstance(value, enum.Enum) or callable(value)


def _is_in_a_container(cell: Cell) -> bool:
    return type(cell.after) is Items or (isinstance(cell.holder, Entries) and cell.before is ABSENT)


def _last_name(path: str) -> str:
    return re.sub(r"\[\d+]", "", path.rpartition(".")[2])
