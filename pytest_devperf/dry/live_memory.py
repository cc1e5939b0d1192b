"""The peak memory of a call, from the tensors that its operators return."""

import weakref
from typing import Any

import torch
from torch import Tensor


class LiveMemory:
    """The most that the tensors which a call makes hold at one time.

    An allocator's own figure includes its kernels' scratch space, which differs by machine.
    """

    def __init__(self) -> None:
        self.peak = 0
        self.allocated = 0
        self._live = 0
        self._storages: dict[int, tuple[Any, int]] = {}  # a weak reference and a size, by id

    def note(self, tensor: Tensor, is_new: bool = True) -> None:
        """One that isn't new may have been resized."""
        if tensor.layout != torch.strided:
            return
        storage = tensor.untyped_storage()
        key = id(storage)
        if key in self._storages:
            reference, before = self._storages[key]
        elif is_new:
            reference = weakref.ref(storage, lambda _: self._release(key))
            before = 0
        else:
            return
        size = storage.nbytes()
        self._storages[key] = reference, size
        self._live += size - before
        self.allocated += max(size - before, 0)
        self.peak = max(self.peak, self._live)

    def _release(self, key: int) -> None:
        self._live -= self._storages.pop(key)[1]
