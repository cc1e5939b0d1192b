"""The operators that cross to the host, or whose shapes depend on values."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import attention, values
from .execution import GPU, Operator
from .listening import report_made_up_read, report_wait
from .values import BLANK, REAL, on_the_host, quality_of

_aten = torch.ops.aten
_gather = Operator(_aten.index.Tensor)
_find = Operator(_aten.nonzero.default)
_count = Operator(_aten.histc.default)
_distinct = Operator(_aten._unique2.default)


def _quality(*tensors: Tensor) -> int:
    return max((quality_of(each) for each in tensors if each.is_cuda), default=REAL)


def _readable(tensor: Tensor) -> Tensor:
    return on_the_host(tensor) if tensor.is_cuda else tensor


def copy(destination: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    if not isinstance(source, Tensor):  # torch hands a wrapped number over as a number
        return destination.fill_(source)
    if source.is_meta:
        raise NotImplementedError("Cannot copy out of meta tensor; no data!")
    if source.shape != destination.shape:
        source = source.expand(destination.shape)
    if not destination.numel():
        return destination
    if source.is_cuda != destination.is_cuda and not non_blocking:
        report_wait("aten::copy_")
    quality = _quality(source)
    if destination.is_cpu:
        if quality != REAL:
            report_made_up_read()
        return destination.zero_() if quality == BLANK else destination.copy_(on_the_host(source))
    is_duplicate = source.is_cuda and source.untyped_storage().nbytes() >= _size(destination)
    if quality != BLANK and (quality_of(destination) != BLANK or is_duplicate):
        on_the_host(destination).copy_(_readable(source))
        values.mark(destination, quality)
    elif destination.nbytes == _size(destination) and quality_of(destination) != BLANK:
        values.make_up(destination, "copy_", choices=0)
    else:
        values.mark_unknown(destination)
    return destination


def _size(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes()


def item(tensor: Tensor) -> Any:
    if _quality(tensor) != REAL:
        report_made_up_read()
    return on_the_host(tensor).item()


def equal(left: Tensor, right: Tensor) -> bool:
    """Made-up values pass every check."""
    if _quality(left, right) == REAL:
        return torch.equal(_readable(left), _readable(right))
    report_made_up_read()
    return left.shape == right.shape


def allclose(left: Tensor, right: Tensor, *limits: Any) -> bool:
    if _quality(left, right) == REAL:
        return torch.allclose(_readable(left), _readable(right), *limits)
    report_made_up_read()
    return True


def nonzero(mask: Tensor) -> Any:
    """A mask with no values selects everything, which needs the most memory."""
    if quality_of(mask) != BLANK:
        return _find(mask)
    report_made_up_read()
    return _blank((mask.numel(), mask.dim()), torch.int64)


def unique(
    tensor: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    """Likewise, a tensor with no values has no two alike."""
    if quality_of(tensor) != BLANK:
        return _distinct(tensor, sorted, return_inverse, return_counts)
    report_made_up_read()
    count = tensor.numel()
    inverse = _blank(tensor.shape if return_inverse else (0,), torch.int64)
    counts = _blank((count if return_counts else 0,), torch.int64)
    return _blank((count,), tensor.dtype), inverse, counts


def histogram(tensor: Tensor, *limits: Any, **named: Any) -> Any:
    """Routers count their tokens so, in whole numbers, which the CPU's kernel doesn't take."""
    if tensor.is_floating_point():
        return _count(tensor, *limits, **named)
    return _count(tensor.float(), *limits, **named).to(tensor.dtype)


def _blank(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    result = torch.empty(shape, dtype=dtype, device=GPU)
    values.mark(result, BLANK)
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


def forget_storage(tensor: Tensor) -> Tensor:
    return tensor.set_(torch.empty(0, dtype=tensor.dtype, device=GPU))  # type: ignore[call-overload, no-any-return]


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
    "_unique2": unique,
    "index.Tensor": index,
    "masked_select": masked_select,
    "set_": forget_storage,
    "_use_cudnn_ctc_loss": refuse,
    "_use_cudnn_ctc_loss.Tensor": refuse,
    "record_stream": ignore,
    "_assert_async": ignore,
    "_assert_async.msg": ignore,
    "_fused_sdp_choice": attention.choose,
}
