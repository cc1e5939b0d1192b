"""Which kernel `scaled_dot_product_attention` takes. torch's own rules are in its CUDA library."""

import os
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend

from .model import target

_HALVES = torch.float16, torch.bfloat16
_USUAL_ORDER = list(map(int, torch._C._get_sdp_priority_order()))
_CUDNN_FIRST_FROM = "2.9"
_EFFICIENT_GROUPS_FROM = "2.14"  # the release whose efficient kernel first takes grouped heads


class _Attention(NamedTuple):
    query: Tensor
    key: Tensor
    value: Tensor
    attn_mask: Tensor | None
    dropout: float
    is_causal: bool
    enable_gqa: bool


def choose(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> int:
    asked = _Attention(query, key, value, attn_mask, dropout_p, is_causal, enable_gqa)
    rules = {
        SDPBackend.FLASH_ATTENTION.value: can_use_flash,
        SDPBackend.EFFICIENT_ATTENTION.value: can_use_efficient,
        SDPBackend.MATH.value: lambda _: torch.backends.cuda.math_sdp_enabled(),
        SDPBackend.CUDNN_ATTENTION.value: can_use_cudnn,
    }
    for backend in _priorities():
        if backend in rules and rules[backend](asked):
            return backend
    raise RuntimeError("No available kernel. Aborting execution.")


def _priorities() -> list[int]:
    """Unless the code has set an order, a newer torch tries cuDNN first where that is fastest."""
    order = list(map(int, torch._C._get_sdp_priority_order()))
    is_newer = torch.__version__ >= _CUDNN_FIRST_FROM
    prefers_cudnn = is_newer and os.environ.get("TORCH_CUDNN_SDPA_DEPRIORITIZED") != "1"
    if prefers_cudnn and target().capability in ((9, 0), (10, 0)) and order == _USUAL_ORDER:
        return [SDPBackend.CUDNN_ATTENTION.value, *order]
    return order


def can_use_flash(asked: Any, debug: bool = False) -> bool:
    if not (torch.backends.cuda.flash_sdp_enabled() and _is_regular(asked, takes_groups=True)):
        return False
    width = asked.query.shape[-1]
    is_too_wide_to_train = 192 < width <= 224 or (width > 224 and asked.dropout > 0)
    has_less_shared_memory = target().capability in ((8, 6), (8, 9), (12, 0))
    if is_too_wide_to_train and has_less_shared_memory and asked.query.requires_grad:
        return False
    if asked.is_causal and asked.query.shape[-2] != asked.key.shape[-2]:
        return False
    fits = width == asked.value.shape[-1] and width <= 256
    return bool(fits and asked.attn_mask is None and _has_fast_halves(asked))


def can_use_efficient(asked: Any, debug: bool = False) -> bool:
    takes_groups = torch.__version__ >= _EFFICIENT_GROUPS_FROM and not target().amd_architecture
    if not (torch.backends.cuda.mem_efficient_sdp_enabled() and _is_regular(asked, takes_groups)):
        return False
    dtype = asked.query.dtype
    if dtype not in (torch.float32, torch.float16) and not _has_fast_halves(asked):
        return False
    if asked.attn_mask is not None and asked.attn_mask.stride(-1) != 1:
        return False
    alignment = 16 // dtype.itemsize
    return not (asked.query.shape[-1] % alignment or asked.value.shape[-1] % alignment)


def can_use_cudnn(asked: Any, debug: bool = False) -> bool:
    if not (torch.backends.cuda.cudnn_sdp_enabled() and _is_regular(asked, takes_groups=True)):
        return False
    widths = asked.query.shape[-1], asked.value.shape[-1]
    fits = all(width <= 128 and width % 8 == 0 for width in widths)
    return fits and _has_fast_halves(asked) and not target().amd_architecture


def _has_fast_halves(asked: Any) -> bool:
    return asked.query.dtype in _HALVES and target().capability >= (8, 0)


def _is_regular(asked: Any, takes_groups: bool) -> bool:
    """What every fused kernel needs."""
    query = asked.query
    tensors = query, asked.key, asked.value
    if not all(each.is_cuda and each.dim() == 4 and each.stride(-1) == 1 for each in tensors):
        return False
    if any(each.shape[0] != query.shape[0] or each.shape[2] == 0 for each in tensors):
        return False
    heads = asked.key.shape[1]
    if heads != asked.value.shape[1]:
        return False
    if asked.enable_gqa and takes_groups:
        return bool(query.shape[1] % heads == 0)
    return bool(query.shape[1] == heads)
