"""The copies that CUDA's kernels make of their inputs, which cost what an explicit one does."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..compat.torch_operators import OperatorCall
from .listening import report_inner_call
from .shapes import convolution_layout


def _is_contiguous(tensor: Tensor) -> bool:
    return tensor.is_contiguous()


def _suits_cublas(tensor: Tensor) -> bool:
    """Its rows or its columns are dense, and don't overlap."""
    *_, rows, columns = tensor.shape
    *_, row_step, column_step = tensor.stride()
    by_rows = (column_step == 1 or columns == 1) and (row_step >= columns or rows == 1)
    return by_rows or ((row_step == 1 or rows == 1) and (column_step >= rows or columns == 1))


# The places of the arguments that each copies, unless they meet the condition.
_COPIED: dict[str, tuple[tuple[int, ...], Callable[[Tensor], bool]]] = {
    **dict.fromkeys(
        ("native_layer_norm", "_fused_rms_norm", "_softmax", "_log_softmax", "nll_loss_forward"),
        ((0,), _is_contiguous),
    ),
    **dict.fromkeys(
        ("cumsum", "cumprod", "topk", "embedding_dense_backward"), ((0,), _is_contiguous)
    ),
    **dict.fromkeys(
        ("native_layer_norm_backward", "_fused_rms_norm_backward"), ((0, 1), _is_contiguous)
    ),
    **dict.fromkeys(
        ("_softmax_backward_data", "_log_softmax_backward_data"), ((0, 1), _is_contiguous)
    ),
    **dict.fromkeys(("mm", "bmm"), ((0, 1), _suits_cublas)),
    **dict.fromkeys(("addmm", "baddbmm"), ((1, 2), _suits_cublas)),
}
# These bring their tensors into one layout. The last two are the input and the weight.
_CONVOLUTIONS: dict[str, tuple[int, ...]] = {
    "convolution": (0, 1),
    "convolution_backward": (0, 1, 2),
}


def places_to_copy(name: str, args: Any) -> tuple[int, ...]:
    if name in _CONVOLUTIONS:
        places = _CONVOLUTIONS[name]
        layout = convolution_layout(args[places[-2]], args[places[-1]])
        return tuple(each for each in places if not args[each].is_contiguous(memory_format=layout))
    places, suits = _COPIED.get(name, ((), _is_contiguous))
    return tuple(place for place in places if args[place].numel() and not suits(args[place]))


def inner_copy(tensor: Tensor) -> Tensor:
    """Only its memory and its cost matter, so it gets no values."""
    copy = torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    report_inner_call(OperatorCall.of(torch.ops.aten.clone.default, (tensor,), {}, copy))
    return copy
