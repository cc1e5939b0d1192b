"""The work of a fused attention kernel: torch's own, and those of the flash-attn package."""

import math
import re
from typing import Any, NamedTuple

from torch import Tensor

from .. import virtual_gpu
from ..records.trace import Attention
from .traffic import Arguments

_FUSED = re.compile(
    r"_scaled_dot_product_(?!attention_math)\w+_attention|_(flash|efficient|cudnn)_attention_"
    r"|_flash_attn_(varlen_)?(for|back)ward"
)
_HEADS_FIRST = re.compile(r"_scaled_dot_product|_cudnn")  # the others have the sequence first


class AttentionWork(NamedTuple):
    form: Attention
    flops: int
    skipped_flops: int  # those that a causal mask or a window saves


def attention_of(operator: str, arguments: Arguments) -> AttentionWork | None:
    """It goes by the query's heads, of which a grouped key has fewer."""
    query = _first(arguments, "query", "q")
    value = _first(arguments, "value", "v")
    if not _FUSED.match(operator) or query is None or value is None:
        return None
    heads, lengths = _lengths(operator, arguments, query, value)
    scores = sum(queries * keys for queries, keys in lengths)
    is_backward = "backward" in operator
    width = query.shape[-1] + value.shape[-1]
    if is_backward:  # it computes the scores again
        width = 3 * query.shape[-1] + 2 * value.shape[-1]
    flops = 2 * heads * scores * width
    needed = sum(_needed(arguments, *each) for each in lengths)
    kernel = next((name for name in ("efficient", "cudnn") if name in operator), "flash")
    all_queries = max(sum(queries for queries, _ in lengths), 1)
    typical = all_queries // max(len(lengths), 1), scores // all_queries
    has_mask = _first(arguments, "attn_bias", "attn_mask", "bias") is not None
    form = Attention(kernel, heads * len(lengths), *typical, is_backward, has_mask)
    return AttentionWork(form, flops, flops - round(2 * heads * needed * width))


def _first(arguments: Arguments, *names: str) -> Any:
    return next((arguments[name] for name in names if arguments.get(name) is not None), None)


def _lengths(
    operator: str, arguments: Arguments, query: Tensor, value: Tensor
) -> tuple[int, list[tuple[int, int]]]:
    """The heads, and the queries and keys of each sequence that differs from the others."""
    starts = _first(arguments, "cum_seq_q", "cu_seqlens_q")
    if starts is None or starts.numel() < 2 or operator.startswith("_scaled_dot_product"):
        along = -2 if _HEADS_FIRST.match(operator) else -3
        heads = math.prod(query.shape[:-1]) // max(query.shape[along], 1)
        return heads, [(query.shape[along], value.shape[along])]
    key_starts = _first(arguments, "cum_seq_k", "cu_seqlens_k")
    longest = _first(arguments, "max_q", "max_seqlen_q") or query.shape[-3]
    queries = _packed(starts, query.shape[-3], longest)
    longest = _first(arguments, "max_k", "max_seqlen_k") or value.shape[-3]
    keys = [longest] * len(queries)
    if key_starts is not None:
        keys = _packed(key_starts, value.shape[-3], longest)
    return query.shape[-2], list(zip(queries, keys, strict=False))


def _packed(starts: Tensor, total: int, longest: int) -> list[int]:
    """Unknown lengths count as the longest, which is the most work."""
    known = virtual_gpu.values_of(starts)
    if known is None:
        return [longest] * min(len(starts) - 1, math.ceil(total / longest))
    return [max(length, 0) for length in known.diff().tolist()]


def _needed(arguments: Arguments, queries: int, keys: int) -> float:
    """The scores that it really computes."""
    is_causal = _first(arguments, "is_causal", "causal", "custom_mask_type")
    left = _first(arguments, "window_size_left", "window_size")
    right = _first(arguments, "window_size_right")
    is_causal = is_causal or right == 0
    needed = queries * keys - (min(queries, keys) ** 2 / 2 if is_causal else 0)
    if type(left) is int and left >= 0:
        ahead = right if right and right > 0 else keys
        reach = left if is_causal else left + ahead
        needed = min(needed, queries * (reach + 1))
    return needed
