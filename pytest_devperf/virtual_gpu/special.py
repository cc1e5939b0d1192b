"""The operators that cross to the host, or whose shapes depend on values."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..compat.torch_waits import copy_blocks
from ..units import MIB
from . import attention, values
from .execution import VirtualKernel, kernel_of
from .listening import report_guessed_size, report_made_up_read, report_wait
from .model import target
from .reductions import repeats_in
from .values import Quality, is_blank, on_the_host, quality_of, sample_of

_MOST_FILLED = 128 * MIB  # of the host's memory, for one copy of masks or indices
_MOST_WEIGHTS_FILLED = MIB  # a model has many

_aten = torch.ops.aten
_gather = VirtualKernel(_aten.index.Tensor)
_find = VirtualKernel(_aten.nonzero.default)
_count = VirtualKernel(_aten.histc.default)
_count_bins = VirtualKernel(_aten.bincount.default)
_distinct = VirtualKernel(_aten._unique2.default)


def _note_read(*tensors: Tensor) -> bool:
    """The host learns of their values. Returns whether those are real."""
    quality = quality_of(tensors)
    if quality != Quality.REAL:
        report_made_up_read(is_guessed=quality == Quality.GUESSED)
    return quality == Quality.REAL


def copy(destination: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    if not isinstance(source, Tensor):  # torch hands a wrapped number over as a number
        return destination.fill_(source)
    if source.is_meta:
        raise NotImplementedError("Cannot copy out of meta tensor; no data!")
    if source.shape != destination.shape:
        source = source.expand(destination.shape)
    if not destination.numel():
        return destination
    own = destination if destination.is_cpu else source
    if own.is_cpu and copy_blocks(own, destination.is_cpu, non_blocking):
        report_wait("aten::copy_")
    if destination.is_cpu:
        _copy_to_host(destination, source)
    else:
        _copy_to_device(destination, source)
    return destination


def _copy_to_host(destination: Tensor, source: Tensor) -> None:
    may_be_weights = destination.is_floating_point() or destination.dtype == torch.uint8
    most = _MOST_WEIGHTS_FILLED if may_be_weights else _MOST_FILLED
    if is_blank(source) and destination.nbytes > most:
        report_made_up_read(is_guessed=True)
        values.clear_on_the_host(destination)
        return
    _note_read(source)
    if is_blank(source):
        values.repeat_into(destination, sample_of(source))
    else:
        destination.copy_(on_the_host(source))


def _copy_to_device(destination: Tensor, source: Tensor) -> None:
    quality = quality_of([source])
    is_duplicate = source.is_cuda and _size(source) >= _size(destination)
    if not is_blank(source) and (is_duplicate or not is_blank(destination)):
        on_the_host(destination).copy_(on_the_host(source))
        values.mark(destination, quality)
        return
    are_whole_blanks = all(is_blank(each) and _is_whole(each) for each in (source, destination))
    if are_whole_blanks and source.dtype == destination.dtype:
        values.share_sample(destination, source)
    elif quality == Quality.GUESSED and destination.is_floating_point():
        values.mark_unknown(destination)
    else:
        _copy_sample(destination, source, max(quality, Quality.TYPICAL))


def _copy_sample(destination: Tensor, source: Tensor, quality: Quality) -> None:
    try:
        sample = sample_of(source).to(destination.dtype)
    except RuntimeError:  # the CPU has no kernel for some narrow dtypes
        values.mark_unknown(destination)
    else:
        values.assign(destination, sample, quality)


def _size(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes()


def _is_whole(tensor: Tensor) -> bool:
    return tensor.nbytes == _size(tensor)


def item(tensor: Tensor) -> Any:
    _note_read(tensor)
    return (sample_of(tensor)[0] if is_blank(tensor) else on_the_host(tensor)).item()


def equal(left: Tensor, right: Tensor) -> bool:
    """Made-up values pass every check."""
    if _note_read(left, right):
        return torch.equal(on_the_host(left), on_the_host(right))
    return left.shape == right.shape


def allclose(left: Tensor, right: Tensor, *limits: Any) -> bool:
    if _note_read(left, right):
        return torch.allclose(on_the_host(left), on_the_host(right), *limits)
    return True


def nonzero(mask: Tensor) -> Any:
    """A guessed mask selects everything, which is the most, unless real values have narrowed it."""
    is_guessed = quality_of([mask]) == Quality.GUESSED
    if not (is_guessed or is_blank(mask)):
        return _find(mask)
    report_made_up_read(is_guessed=False)
    if values.is_rare(mask):
        report_guessed_size()
        return _guessed((0, mask.dim()), torch.int64, mask)
    if not is_blank(mask):
        chosen = on_the_host(mask)
        return _typical((chosen if chosen.any() else torch.ones_like(chosen)).nonzero(), mask)
    count = int(repeats_in(mask.numel())[sample_of(mask) != 0].sum())
    if is_guessed and not count:
        count = mask.numel()
    size = count * mask.dim() * torch.int64.itemsize
    if count == mask.numel() and values.is_small(size, torch.int64):
        everything = torch.ones(mask.shape, dtype=torch.bool, device=values.HOST)
        return _typical(everything.nonzero(), mask)
    return _guessed((count, mask.dim()), torch.int64, mask)


def unique(
    tensor: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    """Values of which the sample can't show every one count as all different, which is the most."""
    is_guessed = quality_of([tensor]) == Quality.GUESSED
    if not (is_guessed or is_blank(tensor)):
        return _distinct(tensor, sorted, return_inverse, return_counts)
    report_made_up_read(is_guessed=False)
    count = tensor.numel()
    inverse = _guessed(tensor.shape if return_inverse else (0,), torch.int64, tensor)
    if not is_guessed:
        found, places, times = sample_of(tensor).unique(return_inverse=True, return_counts=True)
        if times.min() > 1:
            totals = torch.zeros_like(times).index_add_(0, places, repeats_in(count))
            counts = totals if return_counts else totals[:0]
            return _typical(found, tensor), inverse, _typical(counts, tensor)
    counts = _guessed((count if return_counts else 0,), torch.int64, tensor).fill_(1)
    return _guessed((count,), tensor.dtype, tensor), inverse, counts


def bincount(tensor: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Any:
    if not (is_blank(tensor) or (weights is not None and is_blank(weights))):
        return _count_bins(tensor, weights, minlength)
    report_made_up_read(is_guessed=False)
    if quality_of([tensor]) == Quality.GUESSED and not minlength:
        report_guessed_size()
    shares = repeats_in(tensor.numel()).double()
    if weights is not None:
        shares *= sample_of(weights)
    totals = torch.bincount(sample_of(tensor), shares, minlength)
    result = _typical(totals.to(torch.int64 if weights is None else weights.dtype), tensor)
    values.mark(result, quality_of([tensor] if weights is None else [tensor, weights]))
    return result


def histogram(tensor: Tensor, *limits: Any, **named: Any) -> Any:
    """Routers count their tokens so, in whole numbers, which the CPU's kernel doesn't take."""
    if tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool:
        return _count(tensor, *limits, **named)
    return _count(tensor.float(), *limits, **named).to(tensor.dtype)


def _guessed(shape: tuple[int, ...], dtype: torch.dtype, beside: Tensor) -> Tensor:
    result = beside.new_empty(shape, dtype=dtype)
    values.guess(result)
    return result


def _typical(computed: Tensor, beside: Tensor) -> Tensor:
    result = torch.empty_like(computed, device=beside.device)
    on_the_host(result).copy_(computed)
    values.mark(result, Quality.TYPICAL)
    return result


def index(tensor: Tensor, indices: list[Tensor | None]) -> Any:
    expanded: list[Tensor | None] = []
    for each in indices:
        if each is not None and each.dtype in (torch.bool, torch.uint8):
            expanded += each.nonzero().unbind(1)
        else:
            expanded.append(each)
    return _gather(tensor, expanded)


def masked_select(tensor: Tensor, mask: Tensor) -> Any:
    tensor, mask = torch.broadcast_tensors(torch.atleast_1d(tensor), mask)
    return index(tensor, [mask])


def grouped_product(left: Tensor, right: Tensor, *rest: Any) -> Any:
    """Without a kernel of its own, it reads its offsets and makes a product for each group."""
    has_kernel = target().capability[0] in (9, 10) and left.dtype == torch.bfloat16
    if rest and rest[0] is not None and not has_kernel:
        report_wait("aten::_grouped_mm")
    return kernel_of(_aten._grouped_mm.default)(left, right, *rest)


def keep_boxes(boxes: Tensor, scores: Tensor, threshold: float) -> Any:
    """Of guessed boxes, suppression keeps every one, which is the most."""
    report_wait("torchvision::nms")
    if quality_of([boxes, scores]) == Quality.REAL:
        return kernel_of(torch.ops.torchvision.nms.default)(boxes, scores, threshold)
    report_made_up_read(is_guessed=False)
    return _typical(torch.arange(len(boxes), device=values.HOST), boxes)


def forget_storage(tensor: Tensor) -> Tensor:
    return tensor.set_(tensor.new_empty(0))  # type: ignore[call-overload, no-any-return]


def refuse(*args: Any, **kwargs: Any) -> bool:
    return False


def ignore(*args: Any) -> None:
    """For what matters only where work is really asynchronous."""


KERNELS: dict[str, Callable[..., Any]] = {
    "copy_": copy,
    "_local_scalar_dense": item,
    "equal": equal,
    "allclose": allclose,
    "nonzero": nonzero,
    "histc": histogram,
    "bincount": bincount,
    "_unique2": unique,
    "index.Tensor": index,
    "masked_select": masked_select,
    "set_": forget_storage,
    "_grouped_mm": grouped_product,
    "_use_miopen_ctc_loss": refuse,
    "_use_miopen_ctc_loss.Tensor": refuse,
    "_use_cudnn_ctc_loss": refuse,
    "_use_cudnn_ctc_loss.Tensor": refuse,
    "record_stream": ignore,
    "_assert_async": ignore,
    "_assert_async.msg": ignore,
    "_fused_sdp_choice": attention.choose,
}
OF_EXTENSIONS: dict[str, Callable[..., Any]] = {"torchvision::nms": keep_boxes}
