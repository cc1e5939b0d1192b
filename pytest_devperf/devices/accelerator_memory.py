"""An accelerator's memory, by those functions of its torch module that it has."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch

from . import heap, host, nvidia
from .description import MemoryStats
from .memory import Memory
from .protocol import Device

# Each can only be too high: the first where `record_stream` delays a free, and the second where a
# free block was larger than needed. The backend cudaMallocAsync keeps only the second.
_ALLOCATOR_COUNTS = "requested_bytes", "allocated_bytes"


class AcceleratorMemory(Memory):
    def __init__(self, owner: Device, module: Any, total: int | None) -> None:
        """`total` is the size in the device's properties, if they have one."""
        self._owner = owner
        self._device = owner.device
        self._index = owner.device.index or 0
        self._module = module
        self._total = total

    @property
    def total(self) -> int:
        return self._total or self._ask("recommended_max_memory")

    def stats(self) -> MemoryStats:
        allocated = self._allocated()
        peak = self._ask("max_memory_allocated") or allocated
        return MemoryStats(allocated, self.pool_size(), peak, self.free())

    def free(self) -> int:
        allocated = self._allocated()
        with contextlib.suppress(AttributeError, RuntimeError):  # some XPU drivers can't tell
            return int(self._module.mem_get_info(self._index)[0]) + self.pool_size() - allocated
        return self.total - allocated if self.total else host.free_memory()

    def unified(self, size: int) -> torch.Tensor | None:
        if self._device.type == "mps":  # all its memory is shared with the host
            return torch.empty(size, dtype=torch.uint8, device=self._device)
        return nvidia.unified_bytes(self._device, size) if nvidia.makes(self._device) else None

    def pool_size(self) -> int:
        quick = getattr(self._module, "memory_stats_as_nested_dict", None)
        if quick:  # ten times faster
            reserved = quick(self._index).get("reserved_bytes", {})
            return int(reserved.get("all", {}).get("current", 0))
        return self._ask("memory_reserved", "driver_allocated_memory")

    def held(self) -> tuple[int, int]:
        counts = list(self._counts().values())
        own = counts[0]["current"] if counts else self._allocated()
        return own, heap.held_bytes()

    def peak_of(self, work: Callable[[], object]) -> int | None:
        if not hasattr(self._module, "memory_stats_as_nested_dict"):
            return super().peak_of(work)
        self._owner.synchronize()
        torch.empty(1, device=self._device)  # an allocation completes the frees that were delayed
        before = self._counts()
        self._module.reset_peak_memory_stats(self._index)
        work()
        after = self._counts()
        growths = (own["peak"] - before.get(n, {}).get("current", 0) for n, own in after.items())
        return min(growths, default=0)

    def release(self) -> None:
        if hasattr(self._module, "empty_cache"):
            self._module.empty_cache()

    def _allocated(self) -> int:
        return self._ask("memory_allocated", "current_allocated_memory")

    def _counts(self) -> dict[str, dict[str, int]]:
        """Those of the requested and the allocated bytes, as far as this allocator keeps them."""
        read = getattr(self._module, "memory_stats_as_nested_dict", None)
        stats = read(self._index) if read else {}
        counts = {name: stats.get(name, {}).get("all", {}) for name in _ALLOCATOR_COUNTS}
        return {name: own for name, own in counts.items() if own.get("peak")}

    def _ask(self, *functions: str) -> int:
        """The answer of the first of these that the backend has, or 0."""
        for name in functions:
            if hasattr(self._module, name):
                with self._owner.selected():
                    return int(getattr(self._module, name)())
        return 0
