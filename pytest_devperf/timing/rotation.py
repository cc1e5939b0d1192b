"""Calling again and again on the same inputs, from a cold cache or a warm one."""

import collections
import functools
import itertools
import math
import sys
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..calls.call import Call
from ..calls.first_call import FirstCall
from ..calls.state.changes import Place, place_of
from ..calls.state.regions import Region
from ..calls.tensors import count_bytes, tensors_in
from ..compat.torch_internals import tree_flatten, tree_is_leaf, tree_unflatten
from ..devices.heap import ALWAYS_MAPPED
from ..devices.protocol import Device
from ..records.measurement import CacheMode
from .arena import Arena
from .cache_plan import plan_cache

_MAX_COPIES = 256  # making more takes longer than a flush in each lap
_MAX_COPIED_TENSORS = 4096  # likewise, for a call with many arguments
_CACHES_TO_COVER = 2  # replacement isn't strictly oldest-first, so one cache's worth is too little


class _Slot(NamedTuple):
    """One set of arguments, and what must be reset after a call on it."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    memory: list[tuple[Tensor, Tensor]]  # bytes that a call changes, and their first content
    leaves: list[tuple[Tensor, Tensor | None]]  # leaves whose gradient changes, and their first


class Rotation:
    """Cycles through copies of the arguments. Resets and flushes happen between batches."""

    def __init__(
        self,
        first: FirstCall,
        cache: CacheMode,
        cover_bytes: int | None = None,
        usual: CacheMode | None = None,
    ) -> None:
        """`usual` is the mode of the case's baseline, which a change in the code must not flip."""
        call = first.call
        self._first = first
        self._call = call
        self._changes = first.state.changes
        self._device = first.conditions.device
        self._cover = cover_bytes or _caches_to_cover(call) * self._device.cache_bytes
        self._position = 0
        self._used: list[_Slot] = []
        moving = self._movable_regions()
        plan = plan_cache(first, moving, cache, usual)
        self.cache = plan.cache
        self.on_device = plan.is_on_device
        self.flushes_always = plan.flushes_always
        wanted = plan.copies_wanted(self._cover)
        copies = self._affordable(wanted, moving)
        self._flush_each_lap = plan.rotates and copies < wanted
        self._arena = None
        if copies > 1:
            self._fixed = self._originals(moving)
            self._arena = Arena([region.bytes for region in moving], copies)
            self._slots = [self._copy(moving, room) for room in self._arena.rooms]
        else:
            self._fixed = self._originals([])
            self._slots = [_Slot(call.args, call.kwargs, [], [])]
        # Results are held for a lap. Otherwise the allocator hands the same, cached memory back.
        held = copies - 1 if plan.fresh_outputs else 0
        self._results: collections.deque[object] = collections.deque(maxlen=held)
        for _ in range(held):
            self._results.append([_touched(size, self._device) for size in plan.fresh_outputs])
        self.longest_batch = self._longest_batch(plan.rotates)

    def batch(
        self, calls: int, fn: Any = None, keep: Any = None, running: Collection[Place] = ()
    ) -> Callable[[], None]:
        """Make ready for so many calls, and return the function that makes them.

        `fn` replaces the callable, and `keep` gets each result. `running` state isn't restored.
        """
        self._first.state.restore_objects(running)
        for slot in (self._fixed, *self._used):
            self._reset(slot, running)
        self._call.prepare()
        lap_ends = self._position + calls > len(self._slots)
        if self.flushes_always or (self._flush_each_lap and lap_ends):
            self._device.flush_cache()
            self._position = 0
        ahead = self._slots[self._position :] + self._slots[: self._position]
        self._used = ahead[:calls]
        self._position += calls
        if not self._flush_each_lap:
            self._position %= len(self._slots)
        callee = self._first.repeating(fn or self._call.fn)
        hold = keep or self._results.append
        finish = self._first.finish
        arguments = [(s.args, s.kwargs) for s in itertools.islice(itertools.cycle(ahead), calls)]

        def run() -> None:
            for args, kwargs in arguments:
                hold(callee(*args, **kwargs))

        def run_and_finish() -> None:
            for args, kwargs in arguments:
                hold(finish(callee(*args, **kwargs)))

        return run_and_finish if self._first.has_deferred_work else run

    def probe(self) -> dict[str, float]:
        """The speed of the copies' own memory, where the call streams through it."""
        if not self._arena or self._flush_each_lap or self._first.conditions.comm:
            return {}
        return self._arena.probe(self._device.now)

    def one_call(self, keep: Callable[[Any], object] | None = None) -> Callable[[], None]:
        """One call that frees no earlier result, since the profiler would warn of that."""
        run = self.batch(1, keep=keep)

        def keeping(earlier_results: tuple[object, ...] = tuple(self._results)) -> None:
            run()

        return keeping

    def referenced_bytes(self) -> int:
        """The arguments' bytes, once for each reference to them.

        A call that keeps its argument would keep a new one each time, and here it gets old ones.
        """
        return sum(sys.getrefcount(tensor) * size for tensor, size in self._arguments)

    @functools.cached_property
    def _arguments(self) -> list[tuple[Tensor, int]]:
        tensors = tensors_in([(slot.args, slot.kwargs) for slot in self._slots])
        return [(tensor, count_bytes([tensor])) for tensor in tensors]

    def _longest_batch(self, rotates: bool) -> float:
        """Nothing is reset or flushed inside a batch."""
        resets_each_call = self._changes.cells or self._fixed.memory or self._fixed.leaves
        if self._call.setup or self.flushes_always or resets_each_call:
            return 1
        if rotates or self._changes.writes or self._changes.gradients:
            return len(self._slots)
        return math.inf

    def _movable_regions(self) -> list[Region]:
        """Those that the call reaches only through its arguments, which copies can replace."""
        call = self._call
        # `setup` and an autograd graph both refer to the caller's own tensors, not to copies.
        if call.setup or any(t.grad_fn for t in call.arguments) or self._changes_arguments():
            return []
        held = set(map(id, (*call.owned, *call.captured)))
        movable = set(map(id, call.arguments)) - held
        without_gradient = {
            id(c.holder.target) for c in self._changes.gradients if c.before is None
        }
        movable -= set(map(id, self._first.state.differentiated)) - without_gradient
        seen = held | set(map(id, call.arguments))

        def is_movable(region: Region) -> bool:
            ids = set(map(id, region.tensors))
            if region in self._changes.writes:  # another way to it would lead to the original
                return ids <= movable and not ids & self._first.reach.shared
            return bool(ids & movable) and ids & seen <= movable

        return list(filter(is_movable, self._first.state.snapshot.regions))

    def _changes_arguments(self) -> bool:
        """Whether the call changes an argument's shape, or a container that copying rebuilds."""
        changed = {id(cell.holder.target) for cell in self._changes.cells}
        rebuilt: set[int] = set()

        def visit(node: Any) -> bool:
            if isinstance(node, Tensor) or not tree_is_leaf(node):
                rebuilt.update((id(node), id(getattr(node, "__dict__", node))))
            return False

        if changed:
            tree_flatten((self._call.args, self._call.kwargs), is_leaf=visit)
        return bool(changed & rebuilt)

    def _affordable(self, wanted: int, regions: list[Region]) -> int:
        if not regions:
            return 1
        # A strided view needs all the memory between its elements copied too.
        room = min(4 * self._cover, self._device.memory.free() // 2)
        by_memory = room // sum(region.size for region in regions)
        by_count = min(_MAX_COPIES, _MAX_COPIED_TENSORS // len(self._call.arguments))
        return max(1, min(wanted, by_memory, by_count))

    def _originals(self, moving: list[Region]) -> _Slot:
        """What must be reset in the caller's own tensors."""
        moved = {id(tensor) for region in moving for tensor in region.tensors}
        writes = (write for region, write in self._changes.writes.items() if region not in moving)
        memory = [(write.region.bytes, write.before) for write in writes]
        leaves = [(cell.holder.target, cell.before) for cell in self._changes.gradients]
        return _Slot((), {}, memory, [pair for pair in leaves if id(pair[0]) not in moved])

    def _copy(self, regions: list[Region], room: list[Tensor]) -> _Slot:
        twins: dict[int, Tensor] = {}
        memory = []
        for region, copy in zip(regions, room, strict=True):
            write = self._changes.writes.get(region)
            copy.copy_(write.before if write else region.bytes)
            twins |= region.counterparts(copy)
            if write:
                memory.append((copy, write.before))
        values, structure = tree_flatten((self._call.args, self._call.kwargs))
        args, kwargs = tree_unflatten([twins.get(id(v), v) for v in values], structure)
        leaves = (twins[id(leaf)] for leaf in self._first.state.differentiated if id(leaf) in twins)
        slot = _Slot(args, kwargs, memory, [(leaf, None) for leaf in leaves])
        self._reset(slot)
        return slot

    def _reset(self, slot: _Slot, running: Collection[Place] = ()) -> None:
        for memory, content in slot.memory:
            if not running or place_of(memory) not in running:
                memory.copy_(content)
        for leaf, gradient in slot.leaves:
            leaf.grad = gradient


def _caches_to_cover(call: Call) -> int:
    """A call that is given indices beside its data may touch only a part of each copy."""
    dtypes = {tensor.dtype for tensor in call.arguments}
    indexed = len(dtypes) > 1 and bool(dtypes & {torch.int32, torch.int64})
    return _CACHES_TO_COVER * (3 if indexed else 1)


def _touched(size: int, device: Device) -> Tensor | None:
    if device.device.type == "cpu" and size >= ALWAYS_MAPPED:
        return None  # it would leave a hole for a result that should get fresh pages
    return torch.zeros(size, dtype=torch.uint8, device=device.device)
