"""The memory behind a kernel's pointer argument."""

import ctypes
import functools
import weakref
import zlib
from typing import Any

import numpy as np
from torch import Tensor

from .. import native, values
from ..values import Quality


class KernelBuffer:
    """Without a tensor, it stands for whatever an address that was loaded may point to."""

    def __init__(self, name: str, tensor: Tensor | None = None) -> None:
        self.name = name
        # The interpreter has cycles, in which a strong reference would keep the memory allocated.
        self._reference = None if tensor is None else weakref.ref(tensor)
        storage = None if tensor is None else tensor.untyped_storage()
        self.size = storage.nbytes() if storage is not None else 0
        self.address = storage.data_ptr() if storage is not None else 0
        self.start = 0 if tensor is None else int(tensor.storage_offset()) * tensor.element_size()

    @property
    def tensor(self) -> Tensor | None:
        return self._reference() if self._reference else None

    @functools.cached_property
    def quality(self) -> Quality:
        """No float is ever read."""
        tensor = self.tensor
        if tensor is None or tensor.is_floating_point() or tensor.is_complex():
            return Quality.GUESSED
        return values.quality_of([tensor])

    @functools.cached_property
    def holds_integers(self) -> bool:
        """Whether a kernel's results can be written to it."""
        tensor = self.tensor
        if tensor is None or not tensor.is_cuda or tensor.is_floating_point() or not self.size:
            return False
        return values.is_small(self.size, tensor.dtype)

    @functools.cached_property
    def memory(self) -> Any:
        """As bytes. For a large one it is its sample, which it repeats."""
        assert self.tensor is not None
        if not values.materialize(self.tensor):
            return values.sample_of(self.tensor).numpy().view(np.uint8)
        return np.ctypeslib.as_array((ctypes.c_uint8 * self.size).from_address(self.address))

    def items(self, dtype: Any) -> Any:
        whole = len(self.memory) - len(self.memory) % np.dtype(dtype).itemsize
        return self.memory[:whole].view(dtype)

    @property
    def addressed_bytes(self) -> int:
        """If it is a table of addresses, the size of the memory that they lead to."""
        if self.quality != Quality.REAL or self.size % 8:
            return 0
        addresses = np.unique(self.items(np.int64)).tolist()
        return sum(native.call("size_of_block_at", address) for address in addresses)

    @property
    def identity(self) -> tuple[Any, ...]:
        """All that a launch's work may depend on."""
        is_read = self.quality != Quality.GUESSED and self.size
        content = zlib.crc32(self.memory) if is_read else None
        return self.size, self.start, self.quality, content
