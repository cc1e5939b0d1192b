"""The real values of a large mask for `flex_attention`, which decide how much work that does."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import values
from .listening import unheard

_MOST_SCORES = 1 << 22  # in one strip of the mask, whose indices must still hold their values


def adapt_block_masks(flex: Any) -> None:
    create = flex.create_block_mask

    @functools.wraps(create)
    def create_block_mask(*args: Any, **kwargs: Any) -> Any:
        mask = create(*args, **kwargs)
        if not torch.compiler.is_compiling() and _is_made_up(mask):
            given = inspect.signature(create).bind(*args, **kwargs)
            given.apply_defaults()
            with unheard():
                _fill(mask, _from_strips(flex, create, given.arguments, mask))
        return mask

    flex.create_block_mask = create_block_mask


def _is_made_up(mask: Any) -> bool:
    counts = mask.kv_num_blocks
    return counts.is_cuda and values.quality_of([counts]) != values.Quality.REAL


def _from_strips(flex: Any, create: Callable[..., Any], given: dict[str, Any], mask: Any) -> Any:
    """Each strip of queries is small enough to be computed."""
    block = mask.BLOCK_SIZE[0]
    per_query = (given["B"] or 1) * (given["H"] or 1) * given["KV_LEN"]
    length = max(_MOST_SCORES // per_query // block, 1) * block
    strips = []
    for start in range(0, given["Q_LEN"], length):
        own = {"Q_LEN": min(length, given["Q_LEN"] - start), "_compile": False}
        own["mask_mod"] = _shifted(given["mask_mod"], start)
        strips.append(create(**given | own))
    names = "kv_num_blocks", "kv_indices", "full_kv_num_blocks", "full_kv_indices"
    parts = ([getattr(strip, name) for strip in strips] for name in names)
    joined = (None if own[0] is None else torch.cat(own, 2) for own in parts)
    return flex.BlockMask.from_kv_blocks(*joined, BLOCK_SIZE=mask.BLOCK_SIZE)


def _shifted(mask_mod: Callable[..., Tensor], start: int) -> Any:
    return lambda batch, head, query, key: mask_mod(batch, head, query + start, key)


def _fill(mask: Any, real: Any) -> None:
    for name, tensor in vars(mask).items():
        source = getattr(real, name)
        known = values.known_values(source) if isinstance(source, Tensor) else None
        if known is not None and values.materialize(tensor):
            values.on_the_host(tensor).copy_(known)
            values.mark(tensor, values.quality_of([source]), is_new=True)
