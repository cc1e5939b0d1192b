"""A batch of sequences, and where each one's tokens lie in a linear or a paged KV cache."""

import itertools
import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from ..draw import Draw
from .named import Sizes, Spec, Specs, drawn, require
from .parameters import LIKE_DTYPE, REQUIRED
from .quantizing import is_quantized, step_for

Lengths = tuple[tuple[int, int], ...]  # each sequence's new tokens, and those already cached

HEADS = {"attn_mode": "prefill"} | dict.fromkeys(
    ["q_head_num", "kv_head_num", "head_dim"], REQUIRED
)
BATCH = {"batch_size": 1, "cache_len": 0, "q_len": None, "q_lens": None, "cache_lens": None}
CACHE = {"cache_dtype": LIKE_DTYPE, "block_size": 0}


def lengths_of(sizes: Sizes) -> Lengths:
    require(sizes.q_len or sizes.q_lens, "it needs q_len, or q_lens with one for each sequence")
    if not sizes.q_lens:
        require(not sizes.cache_lens, "cache_lens goes with q_lens, and cache_len with q_len")
        return ((sizes.q_len, sizes.cache_len),) * int(sizes.batch_size)
    cached = sizes.cache_lens or (0,) * len(sizes.q_lens)
    alone = not (sizes.q_len or sizes.cache_len) and sizes.batch_size in (1, len(cached))
    require(alone, "q_lens and cache_lens stand in place of q_len, cache_len and batch_size")
    require(len(cached) == len(sizes.q_lens), "q_lens and cache_lens must be equally long")
    return tuple(zip(sizes.q_lens, cached, strict=True))


def new_tokens(sizes: Sizes) -> int:
    return sum(new for new, _ in lengths_of(sizes))


def longest(sizes: Sizes) -> int:
    return max(map(sum, lengths_of(sizes)))


def length_specs(sizes: Sizes) -> Specs:
    count = len(lengths_of(sizes))
    kinds = ("q_lens", "cache_lens", "kv_lens")
    sums = {f"accum_{kind}": Spec("int32", (count + 1,)) for kind in kinds}
    return dict.fromkeys(kinds, Spec("int32", (count,))) | sums


def length_inputs(sizes: Sizes, draw: Draw) -> dict[str, Any]:
    """With `lengths`, the same on the host, so that a kernel need not wait for the device."""
    lengths = lengths_of(sizes)
    new, cached = zip(*lengths, strict=True)
    rows = {"q_lens": new, "cache_lens": cached, "kv_lens": tuple(map(sum, lengths))}
    rows |= {f"accum_{name}": (0, *itertools.accumulate(row)) for name, row in rows.items()}
    return {name: integers(row, draw) for name, row in rows.items()} | {"lengths": lengths}


def integers(values: Any, draw: Draw) -> Tensor:
    return torch.tensor(values, dtype=torch.int32, device=draw.device)


def slots_for(sizes: Sizes, counts: Iterable[int]) -> int:
    """How many elements of a cache hold runs of so many tokens: whole blocks, if it is paged."""
    block = sizes.block_size or 1
    slots = sum(math.ceil(count / block) * block for count in counts)
    return int(slots * sizes.kv_head_num * sizes.head_dim)


def cache_specs(sizes: Sizes, sides: str, touched: int) -> Specs:
    """The table of rows or blocks, and for "k", "v" or "kv" the caches and their scales."""
    count = len(lengths_of(sizes))
    heads = sizes.kv_head_num
    dim = sizes.head_dim
    block = sizes.block_size
    if block:
        most = math.ceil(longest(sizes) / block)
        specs = {"block_table": Spec("int32", (count, most))}
        shape = (count * most, heads, block, dim)
    else:
        specs = {"slot_mapping": Spec("int32", (count,))}
        shape = (count, heads, longest(sizes), dim)
    specs |= {f"{side}_cache": Spec(sizes.cache_dtype, shape, touched) for side in sides}
    scaled = sides if is_quantized(sizes.cache_dtype) else ()
    return specs | {f"{side}_scale": Spec("float32", (heads, dim)) for side in scaled}


def cache_inputs(sizes: Sizes, specs: Specs, draw: Draw) -> dict[str, Any]:
    """Unused slots hold values too, so that a kernel which reads or writes one is wrong."""
    inputs = drawn(specs, draw, *(name for name in specs if name.endswith("_cache")))
    rows = len(next(iter(inputs.values())))
    order = iter(draw.indices(rows, rows).tolist() if draw.irregular else range(rows))
    block = sizes.block_size
    if block:
        width = specs["block_table"].shape[1]
        counts = (math.ceil(sum(each) / block) for each in lengths_of(sizes))
        table = [[*itertools.islice(order, count), *[-1] * (width - count)] for count in counts]
        inputs["block_table"] = integers(table, draw)
    else:
        inputs["slot_mapping"] = integers(list(order), draw)
    step = step_for(sizes.cache_dtype)
    for name in (name for name in specs if name.endswith("_scale")):
        inputs[name] = draw.of("float32").uniform(specs[name].shape, 0.5 * step, 1.5 * step)
    return inputs | length_inputs(sizes, draw)


def positions(
    tokens: int, q_lens: Tensor, cache_lens: Tensor, accum_q_lens: Tensor
) -> tuple[Tensor, Tensor]:
    """For each new token its sequence, and its place in that."""
    sequence = torch.repeat_interleave(q_lens, output_size=tokens).long()
    firsts = (cache_lens - accum_q_lens[:-1])[sequence]
    return sequence, torch.arange(tokens, device=q_lens.device) + firsts


def rows_of(inputs: dict[str, Any], sequence: int) -> list[int]:
    """The rows of a cache that hold a sequence, in order: its one row, or its blocks."""
    table = inputs["block_table" if "block_table" in inputs else "slot_mapping"]
    return [row for row in table[sequence].reshape(-1).tolist() if row >= 0]


def as_bytes(cache: Tensor) -> Tensor:
    """torch can't index 8-bit floats everywhere."""
    return cache.view(torch.int8) if cache.element_size() == 1 else cache
