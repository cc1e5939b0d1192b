"""A device's memory: what its allocator holds, and what is free."""

import abc
import mmap
from collections.abc import Callable

import torch

from . import heap, host
from .description import MemoryStats

_FEW_FAULTS = 8  # the interpreter causes so many by itself


class Memory(abc.ABC):
    """The defaults suit an allocator that keeps no counts and no cache."""

    @abc.abstractmethod
    def stats(self) -> MemoryStats: ...

    @abc.abstractmethod
    def free(self) -> int: ...

    @abc.abstractmethod
    def unified(self, size: int) -> torch.Tensor | None:
        """So many bytes that the host and the device both reach, if there are any such."""

    def pool_size(self) -> int:
        """The bytes that the allocator holds. A call during which this grew is not typical."""
        return 0

    def held(self) -> tuple[int, int]:
        """The bytes that are allocated just now: on an accelerator, and in the host's heap."""
        return 0, heap.held_bytes()

    def peak_of(self, work: Callable[[], object]) -> int | None:
        """Run the work. Returns the most that it held, if the device keeps an exact count."""
        work()
        return None

    def release(self) -> None:
        """Hand cached, unused memory back, so that another process can have it."""
        return


class CpuMemory(Memory):
    def __init__(self) -> None:
        self._faults = 0
        self._resident = 0

    def stats(self) -> MemoryStats:
        resident = heap.resident_pages() * mmap.PAGESIZE
        return MemoryStats(resident, resident, max(resident, heap.usage()[1]), self.free())

    def free(self) -> int:
        return host.free_memory()

    def unified(self, size: int) -> torch.Tensor | None:
        return torch.empty(size, dtype=torch.uint8, device="cpu")

    def pool_size(self) -> int:
        # Reading the resident size is slow, and it can only grow through page faults.
        faults = heap.usage()[0]
        if faults > self._faults + _FEW_FAULTS:
            self._resident = heap.resident_pages() * mmap.PAGESIZE
        self._faults = faults
        return self._resident
