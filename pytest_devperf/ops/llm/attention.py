"""Causal grouped-query attention of new tokens over a KV cache."""

import itertools
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...compat.torch_internals import lower_right_bias
from ..draw import Draw, torch_dtype
from . import sequences
from .named import Pair, Sizes, Spec, Specs, drawn, named_operator, require
from .parameters import LIKE_DTYPE
from .sequences import Lengths, as_bytes, lengths_of, rows_of

_QUERIES_AT_ONCE = 512  # bounds the reference's scores


def _tensors(sizes: Sizes) -> tuple[Specs, Specs]:
    require(sizes.q_head_num % sizes.kv_head_num == 0, "kv_head_num must divide q_head_num")
    shape = sequences.new_tokens(sizes), sizes.q_head_num, sizes.head_dim
    used = sequences.slots_for(sizes, map(sum, lengths_of(sizes)))
    inputs = {"q": Spec(sizes.dtype, shape), **sequences.length_specs(sizes)}
    return inputs | sequences.cache_specs(sizes, "kv", used), {"out": Spec(sizes.dst_dtype, shape)}


def _flops(sizes: Sizes) -> int:
    pairs = sum(new * (2 * cached + 1 + new) for new, cached in lengths_of(sizes))
    return int(2 * sizes.q_head_num * sizes.head_dim * pairs)


def _inputs(sizes: Sizes, specs: Specs, draw: Draw) -> dict[str, Any]:
    """Half of the queries resemble their own key and the next, as a model's local heads do.

    Among thousands of random keys, a mask that is off by one would otherwise change nothing.
    """
    inputs = drawn(specs, draw, "q") | sequences.cache_inputs(sizes, specs, draw)
    queries = inputs["q"].split([new for new, _ in lengths_of(sizes)])
    for index, (q, (new, cached)) in enumerate(zip(queries, lengths_of(sizes), strict=True)):
        keys = F.pad(_history(inputs, "k", index)[:, cached : cached + new + 1], (0, 0, 0, 1))
        near = (keys[:, :new] + keys[:, 1 : new + 1]).transpose(0, 1)
        near = near.repeat_interleave(sizes.q_head_num // sizes.kv_head_num, 1)
        near *= math.log(cached + new) / math.sqrt(sizes.head_dim)
        for parity in (0, 1):
            q[parity::2, parity::2] += near[parity::2, parity::2]
    return inputs


def _history(inputs: dict[str, Any], side: str, sequence: int) -> Tensor:
    """All the slots of a sequence's keys or values, as `[heads, slots, dim]` in float32."""
    rows = [inputs[f"{side}_cache"][row].float() for row in rows_of(inputs, sequence)]
    scale = inputs.get(f"{side}_scale")
    return torch.cat(rows, 1) * (1 if scale is None else scale[:, None])


def _reference(q: Tensor, lengths: Lengths, **inputs: Any) -> Tensor:
    out = torch.empty_like(q, dtype=torch.float32)
    start = 0
    for index, (new, cached) in enumerate(lengths):
        keys, values = (_history(inputs, side, index) for side in "kv")
        slots = torch.arange(keys.shape[1], device=q.device)
        for head, first in itertools.product(range(q.shape[1]), range(0, new, _QUERIES_AT_ONCE)):
            shared = head * len(keys) // q.shape[1]
            last = min(first + _QUERIES_AT_ONCE, new)
            scores = q[start + first : start + last, head].float() @ keys[shared].T
            scores[slots > slots[cached + first : cached + last, None]] = -math.inf
            weights = (scores / math.sqrt(q.shape[2])).softmax(-1)
            out[start + first : start + last, head] = weights @ values[shared]
        start += new
    return out


def _attention(q: Tensor, lengths: Lengths, dst_dtype: str, **inputs: Any) -> Tensor:
    """One call of torch's kernel for each run of sequences that have the same lengths."""
    table = inputs["block_table"] if "block_table" in inputs else inputs["slot_mapping"][:, None]
    outputs = []
    first = 0
    start = 0
    for (new, cached), alike in itertools.groupby(lengths):
        count = len(list(alike))
        blocks = math.ceil((new + cached) / inputs["k_cache"].shape[2])
        rows = table[first : first + count, :blocks]
        keys, values = (_gathered(inputs, side, rows, new + cached, q.dtype) for side in "kv")
        queries = q[start : start + count * new].unflatten(0, (count, new)).transpose(1, 2)
        mask = _lower_right(new, cached, q) if cached and new > 1 else None
        out = F.scaled_dot_product_attention(
            queries, keys, values, mask, is_causal=not cached, enable_gqa=True
        )
        outputs.append(out.transpose(1, 2).flatten(0, 1))
        first = first + count
        start = start + count * new
    return (outputs[0] if len(outputs) == 1 else torch.cat(outputs)).to(torch_dtype(dst_dtype))


def _gathered(
    inputs: dict[str, Any], side: str, rows: Tensor, length: int, dtype: torch.dtype
) -> Tensor:
    cache = inputs[f"{side}_cache"]
    scale = inputs.get(f"{side}_scale")
    blocks = as_bytes(cache).transpose(1, 2)[rows].view(cache.dtype)
    history = blocks.flatten(1, 2)[:, :length].to(dtype)
    return (history if scale is None else history.mul_(scale)).transpose(1, 2)


def _lower_right(new: int, cached: int, q: Tensor) -> Tensor:
    if q.is_cuda:  # there torch's own bias selects the flash kernel, and takes no memory
        return lower_right_bias(new, new + cached)
    return q.new_ones(new, new + cached, dtype=torch.bool).tril_(cached)


def _by_row(sizes: Sizes, pairs: list[Pair]) -> list[Pair]:
    """A head that spreads its weight has small outputs, so each is held to its own size."""
    [(actual, expected)] = pairs
    size = expected.square().mean(-1, keepdim=True).sqrt()
    return [(actual.float() / size, expected / size)]


_DTYPES = dict.fromkeys(["qk_compute_dtype", "pv_compute_dtype", "dst_dtype"], LIKE_DTYPE)
OPERATORS = [
    named_operator(
        "flash_attention",
        _tensors,
        _inputs,
        _flops,
        _by_row,
        call=_attention,
        reference=_reference,
        params=sequences.HEADS | sequences.BATCH | sequences.CACHE | _DTYPES,
        dtypes=("bfloat16", "float16", "float32"),
    )
]
