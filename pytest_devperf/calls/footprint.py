"""The blocks of a virtual GPU's memory that lie behind some tensors."""

import math
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from .. import virtual_gpu
from ..compat.torch_internals import inner_tensors
from .tensors import is_plain

_BLOCK = 512  # the allocator rounds each size up to this


def storages_of(tensors: Iterable[Tensor]) -> Iterator[torch.UntypedStorage]:
    for tensor in tensors:
        if not is_plain(tensor):
            yield from storages_of(inner_tensors(tensor))
        elif tensor.is_cuda:
            yield tensor.untyped_storage()


def blocks_behind(tensors: Iterable[Tensor]) -> dict[int, tuple[int, int]]:
    """The size and the device of each, by its address."""
    blocks = {}
    for storage in storages_of(tensors):
        size = math.ceil(storage.nbytes() / _BLOCK) * _BLOCK
        blocks[storage.data_ptr()] = size, storage.device.index
    return blocks


def bytes_beside(tensors: Iterable[Tensor]) -> int:
    """All else that is held on the virtual GPU, if there is one."""
    if not virtual_gpu.is_installed():
        return 0
    own = sum(size for size, _ in blocks_behind(tensors).values())
    return max(virtual_gpu.held() - own, 0)
