"""What precedes attention: rotating the new queries and keys, and storing keys and values."""

from typing import Any

import torch
from torch import Tensor

from ..draw import Draw
from . import sequences
from .named import Sizes, Spec, Specs, drawn, named_operator, require
from .parameters import REQUIRED
from .quantizing import quantized, unrounded
from .sequences import Lengths, as_bytes, lengths_of, new_tokens, positions, rows_of

_THETA = 10_000
_FLOATS = "bfloat16", "float16", "float32"


def _rotary_tensors(sizes: Sizes) -> tuple[Specs, Specs]:
    fits = sizes.rope_offset + sizes.rope_dim <= sizes.head_dim
    require(fits and sizes.rope_dim % 2 == 0, "rope_dim must be even, and end within head_dim")
    tokens = new_tokens(sizes)
    turned = sizes.q_head_num + sizes.kv_head_num
    shape = tokens, turned + sizes.kv_head_num, sizes.head_dim
    packed = {"packed_qkv": Spec(sizes.dtype, shape, tokens * turned * sizes.head_dim)}
    table = Spec(sizes.dtype, (sequences.longest(sizes), sizes.rope_dim))
    return packed | sequences.length_specs(sizes) | {"cos": table, "sin": table}, packed


def _angles(first: int, count: int, rope_dim: int) -> Tensor:
    """On the host, since not every device has float64."""
    pairs = torch.arange(0, rope_dim, 2, dtype=torch.float64, device="cpu")
    places = torch.arange(first, first + count, dtype=torch.float64, device="cpu")
    return torch.outer(places, _THETA ** (-pairs / rope_dim))


def _rotary_inputs(sizes: Sizes, specs: Specs, draw: Draw) -> dict[str, Any]:
    angles = _angles(0, *specs["cos"].shape).repeat(1, 2)
    tables = {
        name: getattr(angles, name)().to(draw.dtype).to(draw.device) for name in ("cos", "sin")
    }
    return drawn(specs, draw, "packed_qkv") | sequences.length_inputs(sizes, draw) | tables


def _rotary(
    packed_qkv: Tensor, cos: Tensor, sin: Tensor, kv_head_num: int, rope_offset: int, **inputs: Any
) -> None:
    place = _positions(len(packed_qkv), inputs)[1]
    turned = packed_qkv[:, :-kv_head_num, rope_offset : rope_offset + cos.shape[1]]
    low, high = turned.chunk(2, -1)
    crossed = torch.cat([-high, low], -1)
    turned.mul_(cos[place, None]).addcmul_(crossed, sin[place, None])


def _rotary_reference(
    packed_qkv: Tensor, lengths: Lengths, kv_head_num: int, rope_offset: int, rope_dim: int
) -> Tensor:
    """Channels i and i + rope_dim / 2 are a complex number, which turns by its angle."""
    angles = torch.cat([_angles(cached, new, rope_dim) for new, cached in lengths])
    turn = torch.exp(1j * angles).to(torch.complex64).to(packed_qkv.device)[:, None]
    result = packed_qkv.clone()
    real, imaginary = result[:, :-kv_head_num].narrow(2, rope_offset, rope_dim).chunk(2, 2)
    turned = torch.complex(real, imaginary) * turn
    real[:] = turned.real
    imaginary[:] = turned.imag
    return result


def _positions(tokens: int, inputs: dict[str, Any]) -> tuple[Tensor, Tensor]:
    return positions(tokens, inputs["q_lens"], inputs["cache_lens"], inputs["accum_q_lens"])


def _sides(store_mode: str) -> str:
    return "kv" if store_mode == "both" else store_mode


def _store_tensors(sizes: Sizes) -> tuple[Specs, Specs]:
    tokens = new_tokens(sizes)
    width = sizes.kv_head_num * sizes.head_dim
    shape = tokens, sizes.q_head_num * sizes.head_dim + 2 * width
    inputs = {"packed_qkv": Spec(sizes.dtype, shape, 2 * tokens * width)}
    inputs |= sequences.length_specs(sizes) | sequences.cache_specs(
        sizes, _sides(sizes.store_mode), 0
    )
    written = sequences.slots_for(sizes, (new for new, _ in lengths_of(sizes)))
    caches = (name for name in inputs if name.endswith("_cache"))
    return inputs, {name: Spec(sizes.cache_dtype, inputs[name].shape, written) for name in caches}


def _new_rows(packed_qkv: Tensor, side: str, inputs: dict[str, Any]) -> Tensor:
    """The new keys or values as `[tokens, heads, dim]`, in units of the cache's scale."""
    _, heads, _, dim = inputs[f"{side}_cache"].shape
    rows: Tensor = packed_qkv[:, -2 * heads * dim :].unflatten(1, (2, heads, dim))[
        :, "kv".index(side)
    ]
    return rows / inputs[f"{side}_scale"] if f"{side}_scale" in inputs else rows


def _store(packed_qkv: Tensor, store_mode: str, block_size: int, **inputs: Any) -> None:
    sequence, place = _positions(len(packed_qkv), inputs)
    if block_size:
        row = inputs["block_table"][sequence, place // block_size]
        place = place % block_size
    else:
        row = inputs["slot_mapping"][sequence]
    for side in _sides(store_mode):
        cache = inputs[f"{side}_cache"]
        stored = quantized(_new_rows(packed_qkv, side, inputs), cache.dtype)
        as_bytes(cache)[row, :, place] = as_bytes(stored)


def _store_reference(
    packed_qkv: Tensor, lengths: Lengths, store_mode: str, cache_dtype: str, **inputs: Any
) -> list[Tensor]:
    caches = []
    for side in _sides(store_mode):
        rows = unrounded(_new_rows(packed_qkv, side, inputs), cache_dtype)
        cache = inputs[f"{side}_cache"].to(rows.dtype, copy=True)
        caches.append(cache)
        for index, own in enumerate(rows.split([new for new, _ in lengths])):
            blocks = rows_of(inputs, index)
            cached = lengths[index][1]
            history = torch.cat(list(cache[blocks]), 1)
            history[:, cached : cached + len(own)] = own.transpose(0, 1)
            cache[blocks] = torch.stack(history.chunk(len(blocks), 1))
    return caches


OPERATORS = [
    named_operator(
        "rotary_embedding",
        _rotary_tensors,
        _rotary_inputs,
        call=_rotary,
        reference=_rotary_reference,
        params=sequences.HEADS | sequences.BATCH | {"rope_offset": 0, "rope_dim": REQUIRED},
        dtypes=_FLOATS,
    ),
    named_operator(
        "store_kv_cache",
        _store_tensors,
        lambda sizes, specs, draw: (
            drawn(specs, draw, "packed_qkv") | sequences.cache_inputs(sizes, specs, draw)
        ),
        call=_store,
        reference=_store_reference,
        params=sequences.HEADS | sequences.BATCH | sequences.CACHE | {"store_mode": "both"},
        dtypes=_FLOATS,
    ),
]
