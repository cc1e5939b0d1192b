"""Which of torch's operators make the host wait for a GPU, as its CUDA kernels are written."""

from typing import Any

import torch
from torch import Tensor

from .torch_operators import tensors_among

# Each of these must know a value, or the size of its output, before it can return.
_WAITING = {
    *("_local_scalar_dense", "equal", "allclose", "nonzero", "masked_select", "bincount"),
    *("_unique", "_unique2", "unique_dim", "unique_consecutive", "unique_dim_consecutive"),
    *("_linalg_check_errors", "_linalg_eigh", "_linalg_svd", "_to_sparse", "_to_sparse_csr"),
}
_WAITING_TWICE = {"bincount", "repeat_interleave"}  # they also check for negative values
_STAGED_BYTES = 64 * 1024
_INDEXED_WRITES = "index_put", "index_put_", "_index_put_impl_"


def waits_of(name: str, args: Any, kwargs: Any) -> int:
    """How often one call waits, if its tensors are on a GPU."""
    if name == "index" or name in _INDEXED_WRITES:
        return int(_indexing_waits(name, args))
    if name in ("masked_fill", "masked_fill_"):  # the kernel takes its value as a number
        return int(isinstance(args[2], Tensor) and args[2].is_cuda)
    if name == "repeat_interleave" and kwargs.get("output_size") is not None:
        return 0
    return 2 if name in _WAITING_TWICE else int(name in _WAITING)


def copy_blocks(on_the_host: Tensor, is_to_host: bool, non_blocking: bool) -> bool:
    """The driver takes only a little pageable memory off the host's hands at once."""
    is_staged = not is_to_host and on_the_host.nbytes <= _STAGED_BYTES
    return not (non_blocking and (is_staged or on_the_host.is_pinned()))


def _indexing_waits(name: str, args: Any) -> bool:
    """A mask is turned into indices, and what comes from the host is copied at once."""
    indices = tensors_among(args[1])
    masks = [each for each in indices if each.dtype in (torch.bool, torch.uint8)]
    is_on_a_gpu = args[0].is_cuda
    if name in _INDEXED_WRITES and args[2].is_cpu and args[2].numel() == 1:
        if len(masks) == len(indices) == 1:
            return False  # torch turns it into masked_fill
        if is_on_a_gpu:
            return True
    return bool(masks) or (is_on_a_gpu and any(each.is_cpu and each.dim() for each in indices))
