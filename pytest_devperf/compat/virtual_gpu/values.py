"""Which tensors hold values. Small ones do, and what follows from a large one is made up."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ...units import KIB, MIB

REAL = 0
MADE_UP = 1  # it has values, but not those that a GPU would give
BLANK = 2  # its memory is never touched

_SMALL = 256 * KIB  # computing so much takes about as long as finding a result's shape
# Masks and indices decide shapes and paths, and there are few of them.
_SMALL_BY_DTYPE = {torch.bool: 16 * MIB, torch.int64: 128 * MIB, torch.int32: 4 * MIB}
_HOST = torch.device("cpu")
_STEP = 7919  # a prime, so that made-up indices are spread evenly and differ within a row

_captures: list[object] = []


@contextlib.contextmanager
def capturing() -> Iterator[None]:
    """A graph's replays compute nothing here, so all that its operators write is made up."""
    _captures.append(None)
    try:
        yield
    finally:
        _captures.pop()


def is_capturing() -> bool:
    return bool(_captures)


def is_small(size: int, dtype: torch.dtype) -> bool:
    return size <= _SMALL_BY_DTYPE.get(dtype, _SMALL)


def quality_of(tensor: Tensor) -> int:
    """That of its storage. One that nothing has written holds zeros, if it is small."""
    storage = tensor.untyped_storage()
    quality: int | None = getattr(storage, "devperf_quality", None)
    if quality is None:
        return REAL if is_small(storage.nbytes(), tensor.dtype) else BLANK
    return quality


def mark(tensor: Tensor, quality: int) -> None:
    """A storage's quality never rises again, since a write may leave some of it as it was."""
    if is_capturing():
        quality = max(quality, MADE_UP)
    storage: Any = tensor.untyped_storage()
    storage.devperf_quality = max(quality, getattr(storage, "devperf_quality", REAL))


def mark_unknown(tensor: Tensor) -> None:
    """For what a kernel that didn't run would have written."""
    mark(tensor, max(quality_of(tensor), MADE_UP))


def on_the_host(tensor: Tensor) -> Tensor:
    """The same memory as a CPU tensor. It must not outlive the original."""
    storage = tensor.untyped_storage()
    memory = torch._C._construct_storage_from_data_pointer(
        storage.data_ptr(), _HOST, storage.nbytes()
    )
    view = torch.empty(0, dtype=tensor.dtype, device=_HOST)
    if not tensor.numel():
        return view.view(tensor.shape)
    view.set_(memory, tensor.storage_offset(), tensor.shape, tensor.stride())
    torch._C._set_conj(view, tensor.is_conj())
    torch._C._set_neg(view, tensor.is_neg())
    return view


def make_up(result: Tensor, operator: str, choices: int) -> None:
    """Fill a new result so that code goes on as it usually does.

    Checks pass, and indices among `choices` are spread as a balanced router's would be.
    """
    is_index = result.dtype == torch.int64 and choices > 0
    if not is_small(result.nbytes, result.dtype if is_index else torch.uint8):
        mark(result, BLANK)
        return
    mark(result, MADE_UP)
    count = result.numel()
    if is_index:
        indices = torch.arange(1, count + 1, device=_HOST) * _STEP % choices
        on_the_host(result).copy_(indices.view(result.shape))
    elif operator == "all":
        on_the_host(result).fill_(True)
    elif count > 1 and result.is_floating_point() and result.element_size() > 1:
        on_the_host(result).copy_(_fractions()[:count].view(result.shape))


@functools.cache
def _fractions() -> Tensor:
    """They are above 0, and so are valid as weights, and in a root or a logarithm."""
    generator = torch.Generator().manual_seed(0)
    return torch.empty(_SMALL // 2, dtype=torch.float32, device=_HOST).uniform_(
        0.01, 1, generator=generator
    )
