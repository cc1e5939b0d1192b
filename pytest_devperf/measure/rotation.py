"""Calling again and again on the same inputs, from a cold cache or a warm one."""

import collections
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..devices.heap import ALWAYS_MAPPED
from ..devices.protocol import Device
from ..records.measurement import CacheMode
from ..torch_compat import tree_flatten, tree_unflatten
from ..units import KIB
from .call import Call
from .changes import Changes
from .regions import Region
from .tensors import count_bytes, is_plain

_MAX_COPIES = 256
_MAX_COPIED_TENSORS = 4096
_CACHES_TO_COVER = 2  # replacement isn't strictly oldest-first, so one cache's worth is too little
# With less than this to evict, a flush before each call would time cold code, not cold data.
_WORTH_A_FLUSH = 256 * KIB
_WORTH_HOLDING = 16 * KIB
_WARM_BYTES = 16 * KIB  # copies of changed inputs that stay in the nearest cache together


class _Slot(NamedTuple):
    """One set of arguments, and what must be reset after a call on it."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    memory: list[tuple[Tensor, Tensor]]  # bytes that a call changes, and their first content
    leaves: list[tuple[Tensor, Tensor]]  # leaves that get a gradient, and their originals


class Rotation:
    """Cycles through copies of the arguments. Resets and flushes happen between batches."""

    def __init__(
        self,
        call: Call,
        changes: Changes,
        outputs: list[Tensor],
        cache: CacheMode,
        device: Device,
        cover_bytes: int | None = None,
    ) -> None:
        self._call, self._changes, self._device = call, changes, device
        moving = self._movable_regions()
        moved = {id(tensor) for region in moving for tensor in region.tensors}
        everything = [*call.arguments, *call.owned, *call.captured]
        moving_bytes = count_bytes(t for t in everything if id(t) in moved)
        fixed_bytes = count_bytes(t for t in everything if id(t) not in moved)

        self.on_device = any(tensor.device == device.device for tensor in everything)
        self.flushes_always = cache == "cold" and fixed_bytes >= _WORTH_A_FLUSH
        cold = self.flushes_always or (cache == "cold" and moving_bytes > 4 * fixed_bytes)
        self.cache: CacheMode = "cold" if cold else "warm"

        changing = bool(changes.written or changes.differentiated)
        rotating = cold and not self.flushes_always
        fresh = _fresh_outputs(outputs, everything) if rotating else []
        wanted, self._cover = 1, cover_bytes or _caches_to_cover(call) * device.cache_bytes
        if rotating:
            wanted = math.ceil(self._cover / (moving_bytes + sum(fresh)))
        elif changing and moving and not cold:
            wanted = _WARM_BYTES // moving_bytes
        copies = self._affordable(wanted, moving)
        self._flush_each_lap = rotating and copies < wanted

        self._fixed = self._slot([r for r in changes.regions if copies == 1 or r not in moving])
        self._slots = [self._copy(moving, number) for number in range(copies if copies > 1 else 0)]
        self._slots = self._slots or [_Slot(call.args, call.kwargs, [], [])]
        # Results are held for a lap. Otherwise the allocator hands the same, cached memory back.
        self._results: collections.deque[object] = collections.deque(
            ([_touched(size, device) for size in fresh] for _ in range(copies - 1)),
            maxlen=copies - 1 if fresh else 0,
        )
        self._position = 0
        self._used: list[_Slot] = []
        if call.setup or self.flushes_always or self._fixed.memory or self._fixed.leaves:
            self.longest_batch: float = 1
        else:
            self.longest_batch = copies if changing or rotating else math.inf

    def batch(self, calls: int, fn: Callable[..., Any] | None = None) -> Callable[[], None]:
        """Make ready for so many calls, and return the function that makes them."""
        for slot in (self._fixed, *self._used):
            self._reset(slot)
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
        callee, hold = fn or self._call.fn, self._results.append
        arguments = [(s.args, s.kwargs) for s in itertools.islice(itertools.cycle(ahead), calls)]

        def run() -> None:
            for args, kwargs in arguments:
                hold(callee(*args, **kwargs))

        return run

    def one_call(self) -> Callable[[], None]:
        """One call that frees no earlier result, since the profiler would warn of that."""
        run = self.batch(1)

        def keeping(earlier_results: tuple[object, ...] = tuple(self._results)) -> None:
            run()

        return keeping

    def _movable_regions(self) -> list[Region]:
        call = self._call
        # `setup` and an autograd graph both refer to the caller's own tensors, not to copies.
        if call.setup or self._changes.reshaped or any(t.grad_fn for t in call.arguments):
            return []
        movable = set(map(id, call.arguments)) - set(map(id, (*call.owned, *call.captured)))
        return [r for r in self._changes.regions if all(id(t) in movable for t in r.tensors)]

    def _affordable(self, wanted: int, regions: list[Region]) -> int:
        if not regions:
            return 1
        # A strided view needs all the memory between its elements copied too.
        room = min(4 * self._cover, self._device.free_memory() // 2)
        by_memory = room // sum(region.size for region in regions)
        by_count = min(_MAX_COPIES, _MAX_COPIED_TENSORS // len(self._call.arguments))
        return max(1, min(wanted, by_memory, by_count))

    def _slot(self, regions: list[Region]) -> _Slot:
        changes = self._changes
        here = {id(tensor) for region in regions for tensor in region.tensors}
        memory = [(r.bytes, changes.content(r)) for r in regions if changes.changes(r)]
        leaves = [(leaf, leaf) for leaf in changes.differentiated if id(leaf) in here]
        return _Slot((), {}, memory, leaves)

    def _copy(self, regions: list[Region], number: int) -> _Slot:
        changes = self._changes
        twins: dict[int, Tensor] = {}
        memory = []
        for region in regions:
            copy, counterparts = region.copy(changes.content(region), number)
            twins |= counterparts
            if changes.changes(region):
                memory.append((copy, changes.content(region)))
        values, structure = tree_flatten((self._call.args, self._call.kwargs))
        args, kwargs = tree_unflatten([twins.get(id(v), v) for v in values], structure)
        leaves = [(twins[id(leaf)], leaf) for leaf in changes.differentiated if id(leaf) in twins]
        for leaf, original in leaves:
            changes.reset_gradient(leaf, original)
        return _Slot(args, kwargs, memory, leaves)

    def _reset(self, slot: _Slot) -> None:
        for memory, content in slot.memory:
            memory.copy_(content)
        for leaf, original in slot.leaves:
            self._changes.reset_gradient(leaf, original)


def _caches_to_cover(call: Call) -> int:
    """A call that is given indices beside its data may touch only a part of each copy."""
    dtypes = {tensor.dtype for tensor in call.arguments}
    indexed = len(dtypes) > 1 and bool(dtypes & {torch.int32, torch.int64})
    return _CACHES_TO_COVER * (3 if indexed else 1)


def _fresh_outputs(outputs: list[Tensor], given: list[Tensor]) -> list[int]:
    """The sizes of the outputs that a call allocates, if they are worth holding on to."""
    if any(tensor.grad_fn for tensor in outputs):
        return []  # each would hold a graph, of unknown size
    known = {tensor.untyped_storage().data_ptr() for tensor in filter(is_plain, given)}
    storages = (tensor.untyped_storage() for tensor in filter(is_plain, outputs))
    sizes = {s.data_ptr(): s.nbytes() for s in storages if s.data_ptr() not in known}
    return list(sizes.values()) if sum(sizes.values()) >= _WORTH_HOLDING else []


def _touched(size: int, device: Device) -> Tensor | None:
    if device.device.type == "cpu" and size >= ALWAYS_MAPPED:
        return None  # it would leave a hole for a result that should get fresh pages
    return torch.zeros(size, dtype=torch.uint8, device=device.device)
