"""Operators that work on each token's hidden state alone."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..draw import Draw
from .named import Sizes, Spec, Specs, drawn, named_operator, require
from .parameters import REQUIRED
from .quantizing import by_token, by_token_exactly

TOKENS = {"num_tokens": REQUIRED, "sp_size": 1}
FLOATS = "bfloat16", "float16", "float32"
_HIDDEN = TOKENS | {"hidden_size": REQUIRED}
_EPS = 1e-5


def rows_of(sizes: Sizes) -> int:
    """This rank's share of the tokens, under sequence parallelism."""
    require(sizes.num_tokens >= sizes.sp_size, "num_tokens can't be below sp_size")
    return int(sizes.num_tokens // sizes.sp_size)


def _states(sizes: Sizes, dtype: str = "", widths: int = 1) -> Spec:
    return Spec(dtype or sizes.dtype, (rows_of(sizes), widths * sizes.hidden_size))


def _inputs(sizes: Sizes, specs: Specs, draw: Draw) -> dict[str, Any]:
    """Weights and scales lie around one, but not so near that a kernel could leave them out."""
    vectors = {name: spec for name, spec in specs.items() if len(spec.shape) == 1}
    factors = {name: draw.of(v.dtype).uniform(v.shape, 0.5, 1.5) for name, v in vectors.items()}
    return drawn(specs, draw, *(name for name in specs if name not in vectors)) | factors


def _norm_tensors(sizes: Sizes) -> tuple[Specs, Specs]:
    inputs = dict.fromkeys(["hidden_states", "residual"], _states(sizes))
    inputs["norm_weight"] = Spec(sizes.dtype, (sizes.hidden_size,))
    return inputs, dict.fromkeys(["after_res", "output"], _states(sizes))


def _add_norm(
    hidden_states: Tensor, residual: Tensor, norm_weight: Tensor
) -> tuple[Tensor, Tensor]:
    total = hidden_states + residual
    return total, F.rms_norm(total, list(norm_weight.shape), norm_weight, _EPS)


def _add_norm_reference(
    hidden_states: Tensor, residual: Tensor, norm_weight: Tensor
) -> tuple[Tensor, Tensor]:
    total = hidden_states + residual
    return total, total / (total.square().mean(1, keepdim=True) + _EPS).sqrt() * norm_weight


def _swiglu(hidden_states: Tensor) -> Tensor:
    gate, value = hidden_states.chunk(2, -1)
    return F.silu(gate).mul_(value)


def _swiglu_reference(hidden_states: Tensor, hidden_size: int) -> Tensor:
    gate = hidden_states[:, :hidden_size]
    return gate / (1 + torch.exp(-gate)) * hidden_states[:, hidden_size:]


def _quant_tensors(sizes: Sizes) -> tuple[Specs, Specs]:
    inputs = {
        "hidden_states": _states(sizes),
        "smooth_scale": Spec("float32", (sizes.hidden_size,)),
    }
    scales = Spec("float32", (rows_of(sizes),))
    return inputs, {"quant_tokens": _states(sizes, sizes.dst_dtype), "per_token_scale": scales}


OPERATORS = [
    named_operator(
        "add_rms_norm",
        _norm_tensors,
        _inputs,
        call=_add_norm,
        reference=_add_norm_reference,
        params=_HIDDEN,
        dtypes=FLOATS,
    ),
    named_operator(
        "swiglu",
        lambda s: ({"hidden_states": _states(s, widths=2)}, {"output_tokens": _states(s)}),
        _inputs,
        call=_swiglu,
        reference=_swiglu_reference,
        params=_HIDDEN,
        dtypes=FLOATS,
    ),
    named_operator(
        "scale_dynamic_quant",
        _quant_tensors,
        _inputs,
        call=lambda hidden_states, smooth_scale, dst_dtype: by_token(
            hidden_states * smooth_scale, dst_dtype
        ),
        reference=lambda hidden_states, smooth_scale, dst_dtype: by_token_exactly(
            hidden_states * smooth_scale, dst_dtype
        ),
        params=_HIDDEN | {"dst_dtype": "int8"},
        dtypes=FLOATS,
    ),
]
