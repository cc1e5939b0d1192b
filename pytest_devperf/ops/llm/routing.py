"""Which tokens go to which of this rank's experts.

The experts are ordered by taking one from each rank in turn, and are dealt out in that order,
round and round, `topk` to each token.
"""

import itertools
from typing import Any

import torch
from torch import Tensor

from ..draw import Draw
from .named import Sizes, Spec, Specs, require
from .parameters import REQUIRED
from .sequences import integers

ROUTING = {"num_experts": REQUIRED, "topk": REQUIRED, "ep_size": 1, "ep_rank": 0}


def counts_of(sizes: Sizes) -> tuple[int, ...]:
    """How many tokens each of this rank's experts gets."""
    require(sizes.num_experts % sizes.ep_size == 0, "ep_size must divide num_experts")
    require(sizes.topk <= sizes.num_experts, "topk can't be above num_experts")
    require(sizes.ep_rank < sizes.ep_size, "ep_rank must be below ep_size")
    return tuple(len(_deals(sizes, place)) for place in _places(sizes))


def _places(sizes: Sizes) -> range:
    return range(sizes.ep_rank, sizes.num_experts, sizes.ep_size)


def _deals(sizes: Sizes, place: int) -> range:
    return range(place, sizes.num_tokens * sizes.topk, sizes.num_experts)


def scattered(sizes: Sizes) -> int:
    return sum(counts_of(sizes))


def selected_experts(sizes: Sizes, draw: Draw) -> Tensor:
    place = torch.arange(sizes.num_tokens * sizes.topk, device=draw.device) % sizes.num_experts
    experts: Tensor = (
        place % sizes.ep_size * (sizes.num_experts // sizes.ep_size) + place // sizes.ep_size
    )
    return experts.int().view(-1, sizes.topk)


def weights(sizes: Sizes, shape: tuple[int, ...], draw: Draw) -> Tensor:
    spread = 0.5 if draw.irregular else 0.0
    return draw.of("float32").uniform(shape, 1 - spread, 1 + spread) / int(sizes.topk)


def run_specs(sizes: Sizes, with_end: bool = False) -> Specs:
    experts = len(counts_of(sizes))
    offsets = Spec("int32", (experts + 1 if with_end else experts,))
    return {"experts_token_count": Spec("int32", (experts,)), "experts_token_offset": offsets}


def run_inputs(sizes: Sizes, draw: Draw) -> dict[str, Any]:
    """With `counts`, the same on the host, so that a kernel need not wait for the device."""
    counts = counts_of(sizes)
    offsets = [0, *itertools.accumulate(counts[:-1])]
    runs = {"experts_token_count": counts, "experts_token_offset": offsets}
    return {name: integers(row, draw) for name, row in runs.items()} | {"counts": counts}


def origin_specs(sizes: Sizes) -> Specs:
    shape = (scattered(sizes),)
    return {
        "scatter_token_id": Spec("int32", shape),
        "scatter_token_weight": Spec("float32", shape),
    }


def origin_inputs(sizes: Sizes, draw: Draw) -> dict[str, Any]:
    tokens = [deal // sizes.topk for place in _places(sizes) for deal in _deals(sizes, place)]
    own = weights(sizes, (len(tokens),), draw)
    return {"scatter_token_id": integers(tokens, draw), "scatter_token_weight": own}
