"""What each tensor holds.

A small tensor holds its values. A large one is blank, and so is one of guessed floats: its memory
is never touched, and a sample stands for its values, as if they were that sample over and over.
"""

import contextlib
import enum
import functools
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..units import KIB, MIB
from . import native

HOST = torch.device("cpu")
SAMPLE_LENGTH = 8191  # a prime, so that the rows of a tensor differ

_SMALL = 256 * KIB  # computing so much takes about as long as finding a result's shape
# Masks and indices decide shapes and paths, and there are few of them.
_SMALL_BY_DTYPE = {torch.bool: 16 * MIB, torch.int64: 128 * MIB, torch.int32: 4 * MIB}
_STEP = 7919  # a prime, so that made-up indices are spread evenly and differ within a row

_captures: list[object] = []


class Quality(enum.IntEnum):
    """How close some values are to those that a GPU would give."""

    REAL = 0
    TYPICAL = 1  # they have the real ones' range and shares, but not their places
    GUESSED = 2  # they follow from work that wasn't done, such as a large product


class _Content(NamedTuple):
    quality: Quality
    is_blank: bool
    sample: Tensor | None = None
    is_rare: bool = False  # it is a mask that holds for too few values for the sample to have one


_REAL = _Content(Quality.REAL, is_blank=False)
_GUESS = _Content(Quality.GUESSED, is_blank=True)
# This marks a storage of the host's that has zeros for a blank one's values.
_CLEARED = "devperf_cleared"
_CLEARED_ON_THE_HOST = _Content(Quality.GUESSED, is_blank=False)


@contextlib.contextmanager
def capturing() -> Iterator[None]:
    """A graph's replays compute nothing here, so all that its operators write is a guess."""
    _captures.append(None)
    try:
        yield
    finally:
        _captures.pop()


def is_capturing() -> bool:
    return bool(_captures)


def is_small(size: int, dtype: torch.dtype) -> bool:
    return size <= _SMALL_BY_DTYPE.get(dtype, _SMALL)


def is_wide_float(dtype: torch.dtype) -> bool:
    """Whether the CPU can compute with it."""
    return dtype.is_floating_point and dtype.itemsize > 1


def _content(tensor: Tensor) -> _Content:
    """That of its storage. One that nothing has written holds zeros, if it is small."""
    if not tensor.is_cuda:
        has_zeros = tensor.layout == torch.strided and is_cleared(tensor.untyped_storage())
        return _CLEARED_ON_THE_HOST if has_zeros else _REAL
    storage = tensor.untyped_storage()
    content: _Content | None = getattr(storage, "devperf_content", None)
    if content is None and is_small(storage.nbytes(), tensor.dtype):
        return _REAL
    if content is None or (content.sample is not None and content.sample.dtype != tensor.dtype):
        return _GUESS
    return content


def _store(tensor: Tensor, content: _Content) -> None:
    storage: Any = tensor.untyped_storage()
    storage.devperf_writes = getattr(storage, "devperf_writes", 0) + 1
    storage.devperf_content = content._replace(quality=Quality.GUESSED) if _captures else content


def writes_to(tensor: Tensor) -> int:
    """How often its storage has been written so far."""
    return int(getattr(tensor.untyped_storage(), "devperf_writes", 0))


def is_blank(tensor: Tensor) -> bool:
    return _content(tensor).is_blank


def quality_of(tensors: Iterable[Tensor]) -> Quality:
    """The worst among them."""
    return max((_content(each).quality for each in tensors), default=Quality.REAL)


def mark(tensor: Tensor, quality: Quality, is_new: bool = False) -> None:
    """Its memory has been written. Unless all of it is new, its quality never rises."""
    before: _Content | None = getattr(tensor.untyped_storage(), "devperf_content", None)
    if before and not is_new:
        quality = max(quality, before.quality)
    _store(tensor, _Content(quality, is_blank=False))


def mark_unknown(tensor: Tensor) -> None:
    """For what a kernel that didn't run would have written."""
    storage = tensor.untyped_storage()
    is_unwritten = not hasattr(storage, "devperf_content")
    if is_unwritten and tensor.is_floating_point() and tensor.nbytes == storage.nbytes():
        guess(tensor)
    else:
        _store(tensor, _Content(Quality.GUESSED, is_blank(tensor)))


def forget(tensor: Tensor) -> None:
    """Its memory is never read from now on."""
    _store(tensor, _GUESS)


def known_values(tensor: Tensor) -> Tensor | None:
    """A view on the host, unless they are only guessed or sampled."""
    content = _content(tensor)
    return None if content.is_blank or content.quality == Quality.GUESSED else on_the_host(tensor)


def mark_rare(mask: Tensor) -> None:
    _store(mask, _content(mask)._replace(is_rare=True))


def is_rare(mask: Tensor) -> bool:
    return _content(mask).is_rare


def doubt(tensor: Tensor) -> None:
    """It keeps its values, which are a guess from now on."""
    _store(tensor, _content(tensor)._replace(quality=Quality.GUESSED))


def on_the_host(tensor: Tensor) -> Tensor:
    """The same memory as a CPU tensor. It must not outlive the original."""
    if not tensor.is_cuda:
        return tensor
    memory = _host_storage(tensor.untyped_storage())
    view = torch.empty(0, dtype=tensor.dtype, device=HOST)
    if not tensor.numel():
        return view.view(tensor.shape)
    view.set_(memory, tensor.storage_offset(), tensor.shape, tensor.stride())
    torch._C._set_conj(view, tensor.is_conj())
    torch._C._set_neg(view, tensor.is_neg())
    return view


def _host_storage(storage: Any) -> Any:
    """It is always the same one, by which the CPU's kernels see that two tensors overlap."""
    extent = storage.data_ptr(), storage.nbytes()
    known_extent, memory = getattr(storage, "devperf_host", (None, None))
    if known_extent != extent:
        memory = torch._C._construct_storage_from_data_pointer(extent[0], HOST, extent[1])
        storage.devperf_host = extent, memory
    return memory


def sample_of(tensor: Tensor, shape: tuple[int, ...] | None = None) -> Tensor:
    """Values from all over it, once it is broadcast to the shape. Don't write to them."""
    content = _content(tensor)
    if content.is_blank:
        return _guessed_sample(tensor.dtype) if content.sample is None else content.sample
    whole = on_the_host(tensor).expand(tensor.shape if shape is None else shape)
    return whole.take(_sampled_places(whole.numel()))


@functools.lru_cache(maxsize=64)
def _sampled_places(count: int) -> Tensor:
    """A tensor that repeats a sample has that sample's values at these places."""
    places = torch.arange(SAMPLE_LENGTH, device=HOST)
    if count < SAMPLE_LENGTH:
        return places % count
    return places + SAMPLE_LENGTH * (places * _STEP % (count // SAMPLE_LENGTH))


def assign(tensor: Tensor, sample: Tensor, quality: Quality) -> None:
    """Let the tensor's values be those of the sample, over and over."""
    storage = tensor.untyped_storage()
    is_whole = tensor.nbytes == storage.nbytes()
    is_a_guess = quality == Quality.GUESSED and tensor.is_floating_point()
    may_be_blank = not hasattr(storage, "devperf_content") and (
        is_a_guess or tensor.nbytes > _SMALL
    )
    if is_whole and (may_be_blank or is_blank(tensor)):
        _store(tensor, _Content(quality, is_blank=True, sample=sample))
    elif is_blank(tensor):
        mark_unknown(tensor)
    else:
        repeat_into(on_the_host(tensor), sample)
        mark(tensor, quality)


def share_sample(destination: Tensor, source: Tensor) -> None:
    """For a copy of a whole blank storage, which may be seen in another dtype than its sample's."""
    _store(destination, getattr(source.untyped_storage(), "devperf_content", _GUESS))


def repeat_into(destination: Tensor, sample: Tensor) -> None:
    """Both are on the host."""
    count = destination.numel()
    if not destination.is_contiguous():
        repeated = sample.repeat(count // len(sample) + 1)
        destination.copy_(repeated[:count].view(destination.shape))
        return
    rounds, rest = divmod(count, len(sample))
    flat = destination.view(-1)
    flat[: count - rest].view(rounds, len(sample)).copy_(sample)
    flat[count - rest :].copy_(sample[:rest])


def guess(result: Tensor) -> None:
    """Fill a new result about which nothing is known, so that code goes on as it usually does."""
    if result.is_floating_point() or result.nbytes > _SMALL:
        _store(result, _GUESS)
        return
    mark(result, Quality.GUESSED)
    if result.dtype == torch.bool:
        on_the_host(result).fill_(True)


def materialize(tensor: Tensor) -> bool:
    """Write a small blank tensor's values to its memory. Returns whether it then has any."""
    content = _content(tensor)
    storage = tensor.untyped_storage() if content.is_blank else None
    if storage is None or not is_small(storage.nbytes(), tensor.dtype):
        return not content.is_blank
    whole = tensor.as_strided([storage.nbytes() // tensor.element_size()], [1], 0)
    repeat_into(on_the_host(whole), sample_of(tensor))
    vars(storage)["devperf_content"] = _Content(content.quality, is_blank=False)  # it is no write
    return True


def clear_on_the_host(destination: Tensor) -> None:
    """For a copy of a large tensor, which then takes none of the host's memory."""
    if destination.is_contiguous() and not destination.is_shared():
        native.call("clear_host_memory", destination.data_ptr(), destination.nbytes)
    else:
        destination.zero_()
    setattr(destination.untyped_storage(), _CLEARED, True)


def is_cleared(storage: object) -> bool:
    return hasattr(storage, _CLEARED)


def spread_indices(result: Tensor, choices: int) -> None:
    """Fill a new result with indices, as evenly as a balanced router would."""
    count = result.numel() if is_small(result.nbytes, result.dtype) else SAMPLE_LENGTH
    indices = torch.arange(1, count + 1, device=HOST) * _STEP % choices
    if count == result.numel():
        on_the_host(result).copy_(indices.view(result.shape))
        mark(result, Quality.TYPICAL)
    else:
        assign(result, indices, Quality.TYPICAL)


@functools.cache
def _guessed_sample(dtype: torch.dtype) -> Tensor:
    """A mask selects everything, and 0 is a valid index."""
    if dtype == torch.bool:
        return torch.ones(SAMPLE_LENGTH, dtype=dtype, device=HOST)
    if is_wide_float(dtype):
        return _fractions().to(dtype)
    zeros = torch.zeros(SAMPLE_LENGTH * dtype.itemsize, dtype=torch.uint8, device=HOST)
    return zeros.view(dtype)


@functools.cache
def _fractions() -> Tensor:
    """They are above 0, and so are valid as weights, and in a root or a logarithm."""
    generator = torch.Generator().manual_seed(0)
    fractions = torch.empty(SAMPLE_LENGTH, dtype=torch.float32, device=HOST)
    return fractions.uniform_(0.01, 1, generator=generator)
