"""Choosing experts, sending tokens to them, and adding their results back together."""

import math
from typing import Any

import torch
from torch import Tensor

from ..draw import Draw
from . import products, routing
from .named import Pair, Sizes, Spec, Specs, drawn, named_operator, require
from .parameters import REQUIRED
from .quantizing import by_token, by_token_exactly
from .tokenwise import FLOATS, TOKENS, rows_of

_RESIDUAL = TOKENS | routing.ROUTING | {"sp_rank": 0, "res_scale": 1.0}


def _choice_tensors(sizes: Sizes) -> tuple[Specs, Specs]:
    require(sizes.topk <= sizes.num_experts, "topk can't be above num_experts")
    inputs = {"gating_output": Spec(sizes.dtype, (rows_of(sizes), sizes.num_experts))}
    shape = rows_of(sizes), sizes.topk
    return inputs, {
        "selected_experts": Spec("int32", shape),
        "moe_weights": Spec(sizes.dtype, shape),
    }


def _choice_inputs(sizes: Sizes, specs: Specs, draw: Draw) -> dict[str, Any]:
    """A row's scores lie well apart, since either of two that nearly tie would be right."""
    ranks = draw.normal(specs["gating_output"].shape).argsort(-1)
    width = draw.uniform((len(ranks), 1), 4, 12) / int(sizes.num_experts)
    return {"gating_output": ranks * width - 4}


def _choose(gating_output: Tensor, topk: int, compute_mode: str) -> tuple[Tensor, Tensor]:
    if compute_mode == "post-softmax":
        scores, experts = gating_output.topk(topk)
        return experts.int(), scores.softmax(-1)
    shares, experts = gating_output.softmax(-1).topk(topk)
    return experts.int(), shares / shares.sum(-1, keepdim=True)


def _choice_reference(gating_output: Tensor, topk: int) -> tuple[Tensor, Tensor]:
    """Both modes come to the same: the softmax's denominator cancels."""
    scores, experts = (each[:, :topk] for each in gating_output.sort(descending=True))
    return experts, scores.exp() / scores.exp().sum(-1, keepdim=True)


def _by_expert(sizes: Sizes, pairs: list[Pair]) -> list[Pair]:
    """A token's experts may come in any order."""
    (experts, right_experts), (weights, right_weights) = pairs
    own = experts.sort()
    right = right_experts.sort()
    by_expert = weights.gather(1, own.indices), right_weights.gather(1, right.indices)
    return [(own.values, right.values), by_expert]


def _scatter_tensors(sizes: Sizes) -> tuple[Specs, Specs]:
    tokens = sizes.num_tokens
    hidden = sizes.hidden_size
    sent = routing.scattered(sizes)
    inputs = {
        "hidden_states": Spec(sizes.dtype, (tokens, hidden), min(tokens, sent) * hidden),
        "experts_smooth_scale": Spec("float32", (sizes.num_experts, hidden)),
        "selected_experts": Spec("int32", (tokens, sizes.topk)),
        "moe_weights": Spec("float32", (tokens, sizes.topk)),
    }
    outputs = {"scatter_tokens": Spec(sizes.dst_dtype, (sent, hidden))}
    outputs["scatter_per_token_scale"] = Spec("float32", (sent,))
    return inputs, outputs | routing.origin_specs(sizes) | routing.run_specs(sizes, with_end=True)


def _scatter_inputs(sizes: Sizes, specs: Specs, draw: Draw) -> dict[str, Any]:
    smooth = draw.of("float32").uniform(specs["experts_smooth_scale"].shape, 0.5, 1.5)
    return drawn(specs, draw, "hidden_states") | {
        "experts_smooth_scale": smooth,
        "selected_experts": routing.selected_experts(sizes, draw),
        "moe_weights": routing.weights(sizes, specs["moe_weights"].shape, draw),
        "counts": routing.counts_of(sizes),
    }


def _scatter(
    counts: tuple[int, ...], ep_rank: int, topk: int, dst_dtype: str, **inputs: Any
) -> tuple[Tensor, ...]:
    experts = inputs["selected_experts"].flatten()
    first = ep_rank * len(counts)
    own_first = (experts - first).remainder(len(inputs["experts_smooth_scale"])).sort(stable=True)
    deals = own_first.indices[: sum(counts)]
    tokens = deals // topk
    bounds = torch.arange(len(counts) + 1, device=experts.device)
    offsets = torch.searchsorted(own_first.values, bounds.int(), out_int32=True)
    smoothed = inputs["hidden_states"][tokens] * inputs["experts_smooth_scale"][experts[deals]]
    weights = inputs["moe_weights"].flatten()[deals]
    return *by_token(smoothed, dst_dtype), tokens.int(), weights, offsets.diff(), offsets


def _scatter_reference(
    num_experts: int, ep_size: int, ep_rank: int, dst_dtype: str, **inputs: Any
) -> tuple[Tensor, ...]:
    rows = []
    tokens = []
    weights = []
    own = num_experts // ep_size
    for expert in range(ep_rank * own, (ep_rank + 1) * own):
        chosen = inputs["selected_experts"] == expert
        tokens.append(chosen.any(1).nonzero().flatten())
        weights.append(inputs["moe_weights"][chosen])
        rows.append(inputs["hidden_states"][tokens[-1]] * inputs["experts_smooth_scale"][expert])
    counts = torch.tensor([0, *map(len, tokens)], device=rows[0].device)
    origins = torch.cat(tokens), torch.cat(weights)
    return *by_token_exactly(torch.cat(rows), dst_dtype), *origins, counts[1:], counts.cumsum(0)


def _with_gathering(
    sizes: Sizes, inputs: Specs, dtype: str, width: int, touched: int
) -> tuple[Specs, Specs]:
    require(sizes.sp_rank < sizes.sp_size, "sp_rank must be below sp_size")
    rows = math.ceil(sizes.num_tokens / sizes.sp_size) if sizes.sp_size > 1 else 1
    inputs = inputs | routing.origin_specs(sizes) | {"residual_tokens": Spec(dtype, (rows, width))}
    return inputs, {"convergent_tokens": Spec(dtype, (sizes.num_tokens, width), touched)}


def _gather_tensors(sizes: Sizes) -> tuple[Specs, Specs]:
    shape = routing.scattered(sizes), sizes.hidden_size
    inputs = {"scatter_tokens": Spec(sizes.dtype, shape)}
    return _with_gathering(sizes, inputs, sizes.dtype, sizes.hidden_size, math.prod(shape))


def _combine_tensors(sizes: Sizes) -> tuple[Specs, Specs]:
    inputs = products.group_tensors(sizes)[0]
    # ByteMLPerf counts as many bytes written as the scattered tokens have.
    touched = inputs["scatter_tokens"].nbytes // Spec(sizes.dst_dtype, (1,)).nbytes
    return _with_gathering(sizes, inputs, sizes.dst_dtype, sizes.new_hidden_size, touched)


def _gathering_inputs(sizes: Sizes, specs: Specs, draw: Draw) -> dict[str, Any]:
    return drawn(specs, draw, "residual_tokens") | routing.origin_inputs(sizes, draw)


def _gather(num_tokens: int, sp_size: int, sp_rank: int, res_scale: float, **inputs: Any) -> Tensor:
    scattered = inputs["scatter_tokens"]
    residual = inputs["residual_tokens"]
    total = scattered.new_zeros(num_tokens, scattered.shape[1], dtype=torch.float32)
    own = total[sp_rank * len(residual) :][: len(residual)] if sp_size > 1 else total
    own.add_(residual[: len(own)], alpha=res_scale)
    weighted = scattered * inputs["scatter_token_weight"][:, None]
    return total.index_add_(0, inputs["scatter_token_id"], weighted).to(scattered.dtype)  # type: ignore[no-any-return]


def _gather_reference(
    num_tokens: int, sp_size: int, sp_rank: int, res_scale: float, **inputs: Any
) -> Tensor:
    scattered = inputs["scatter_tokens"]
    residual = inputs["residual_tokens"]
    token = torch.arange(num_tokens, device=scattered.device)
    total: Tensor = res_scale * residual[token % len(residual)]
    if sp_size > 1:  # a rank adds the residual of its own tokens only
        total[token // len(residual) != sp_rank] = 0
    weighted = torch.einsum("s,sh->sh", inputs["scatter_token_weight"], scattered)
    return total.index_put_((inputs["scatter_token_id"].long(),), weighted, accumulate=True)


def _combine(
    num_tokens: int, sp_size: int, sp_rank: int, res_scale: float, dst_dtype: str, **inputs: Any
) -> Tensor:
    inputs["scatter_tokens"] = products.group_product(dst_dtype=dst_dtype, **inputs)
    return _gather(num_tokens, sp_size, sp_rank, res_scale, **inputs)


def _combine_reference(
    num_tokens: int, sp_size: int, sp_rank: int, res_scale: float, **inputs: Any
) -> Tensor:
    inputs["scatter_tokens"] = products.group_reference(**inputs)
    return _gather_reference(num_tokens, sp_size, sp_rank, res_scale, **inputs)


OPERATORS = [
    named_operator(
        "moe_softmax_topk",
        _choice_tensors,
        _choice_inputs,
        comparable=_by_expert,
        call=_choose,
        reference=_choice_reference,
        params=TOKENS | {"num_experts": REQUIRED, "topk": REQUIRED, "compute_mode": "pre-softmax"},
        dtypes=("float32",),
    ),
    named_operator(
        "moe_scatter_dynamic_quant",
        _scatter_tensors,
        _scatter_inputs,
        call=_scatter,
        reference=_scatter_reference,
        params={"num_tokens": REQUIRED, "hidden_size": REQUIRED, "dst_dtype": "int8"}
        | routing.ROUTING,
        dtypes=FLOATS,
    ),
    named_operator(
        "moe_gather",
        _gather_tensors,
        lambda sizes, specs, draw: (
            drawn(specs, draw, "scatter_tokens") | _gathering_inputs(sizes, specs, draw)
        ),
        call=_gather,
        reference=_gather_reference,
        params=_RESIDUAL | {"hidden_size": REQUIRED},
        dtypes=FLOATS,
    ),
    named_operator(
        "moe_quant_group_gemm_combine",
        _combine_tensors,
        lambda *given: products.group_inputs(*given) | _gathering_inputs(*given),
        products.group_flops,
        call=_combine,
        reference=_combine_reference,
        params=_RESIDUAL | products.QUANTIZED,
        dtypes=products.DTYPES,
    ),
]
