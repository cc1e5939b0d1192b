"""The blocks of a virtual GPU's memory that lie behind some tensors."""

import gc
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


def blocks_behind(tensors: Iterable[Tensor]) -> dict[int, int]:
    """Their sizes, by address."""
    storages = storages_of(tensors)
    return {each.data_ptr(): -(-each.nbytes() // _BLOCK) * _BLOCK for each in storages}


def bytes_beside(tensors: Iterable[Tensor]) -> int:
    """All else that is allocated on the virtual GPU, if there is one."""
    if not virtual_gpu.is_installed():
        return 0
    own = sum(blocks_behind(tensors).values())
    if virtual_gpu.allocated() > own:
        gc.collect()  # an earlier test's model may be waiting for that
    return max(virtual_gpu.allocated() - own, 0)
