"""Whether a case is measured cold, and whether by copies of its arguments or by flushing."""

import math
from typing import NamedTuple

from torch import Tensor

from ..calls.first_call import FirstCall
from ..calls.state.regions import Region
from ..calls.tensors import count_bytes, is_plain
from ..records.measurement import CacheMode
from ..units import KIB
from .usage import used_tensors

# With less than this to evict, a flush before each call would time cold code, not cold data.
_WORTH_A_FLUSH = 256 * KIB
_NEAREST_CACHE = 16 * KIB  # so much stays in it, whatever else a call touches


class CachePlan(NamedTuple):
    cache: CacheMode
    is_on_device: bool  # it uses a tensor of the case's device
    flushes_always: bool
    rotates: bool  # copies of the arguments push each other out of the cache
    batches_writes: bool  # copies let several calls write between two resets
    moving_bytes: int  # in one copy
    fresh_outputs: list[int]  # the sizes of those that are held for a lap

    def copies_wanted(self, cover_bytes: int) -> int:
        if self.rotates:
            return math.ceil(cover_bytes / (self.moving_bytes + sum(self.fresh_outputs)))
        if self.batches_writes:
            return _NEAREST_CACHE // self.moving_bytes
        return 1


def plan_cache(
    first: FirstCall, moving: list[Region], cache: CacheMode, usual: CacheMode | None
) -> CachePlan:
    """Copies can replace the `moving` regions. `usual` is the mode of the case's baseline."""
    may_be_cold = cache == "cold" and usual != "warm"
    used = used_tensors(first, _WORTH_A_FLUSH if may_be_cold else math.inf)
    moved = {id(tensor) for region in moving for tensor in region.tensors}
    moving_bytes = count_bytes(tensor for tensor in used if id(tensor) in moved)
    fixed_bytes = count_bytes(tensor for tensor in used if id(tensor) not in moved)
    flushes_always = may_be_cold and fixed_bytes >= _WORTH_A_FLUSH
    mostly_moves = moving_bytes > 4 * fixed_bytes
    is_cold = may_be_cold and (flushes_always or mostly_moves or usual == "cold")
    rotates = is_cold and moving_bytes > 0 and not flushes_always
    writes = bool(first.state.changes.writes or first.state.changes.gradients)
    holds_outputs = rotates and first.has_live_outputs
    return CachePlan(
        cache="cold" if is_cold else "warm",
        is_on_device=any(tensor.device == first.conditions.device.device for tensor in used),
        flushes_always=flushes_always,
        rotates=rotates,
        batches_writes=writes and moving_bytes > 0 and not is_cold,
        moving_bytes=moving_bytes,
        fresh_outputs=_fresh_outputs(first.outputs, used) if holds_outputs else [],
    )


def _fresh_outputs(outputs: list[Tensor], given: list[Tensor]) -> list[int]:
    """The sizes of the outputs that a call allocates, if they are worth holding on to."""
    if any(tensor.grad_fn for tensor in outputs):
        return []  # each would hold a graph, of unknown size
    known = {tensor.untyped_storage().data_ptr() for tensor in filter(is_plain, given)}
    storages = (tensor.untyped_storage() for tensor in filter(is_plain, outputs))
    sizes = {s.data_ptr(): s.nbytes() for s in storages if s.data_ptr() not in known}
    return list(sizes.values()) if sum(sizes.values()) >= _NEAREST_CACHE else []
