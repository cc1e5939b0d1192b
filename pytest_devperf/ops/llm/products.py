"""Products with a transposed weight: plain, quantized, and one for each expert."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...compat.torch_internals import int_mm, scaled_mm
from ...errors import Unsupported
from ...records.dtypes import FLOAT8
from ..draw import Draw, torch_dtype
from . import routing
from .named import Sizes, Spec, Specs, drawn, named_operator
from .parameters import LIKE_DTYPE, REQUIRED
from .quantizing import step_for
from .tokenwise import TOKENS, rows_of

QUANTIZED = {"hidden_size": REQUIRED, "new_hidden_size": REQUIRED, "w_dtype": LIKE_DTYPE}
QUANTIZED |= {"compute_dtype": LIKE_DTYPE, "dst_dtype": "bfloat16"}
DTYPES = "int8", FLOAT8, "bfloat16", "float16", "float32"
_LEAST_INT8_ROWS = 32  # CUDA's kernel needs more than 16


def _product(
    x: Tensor, x_scale: Tensor, weight: Tensor, scale: Tensor, dtype: torch.dtype
) -> Tensor:
    if x.element_size() > 1:
        plain = x @ weight.to(x.dtype).T
    elif x.dtype != weight.dtype:
        raise Unsupported(f"torch has no product of {x.dtype} and {weight.dtype}")
    elif x.is_cuda and (weight.shape[0] % 16 or weight.shape[1] % 16):
        raise Unsupported("torch's 8-bit products on CUDA need hidden sizes divisible by 16")
    elif x.dtype == torch.int8:
        short = x.is_cuda and len(x) < _LEAST_INT8_ROWS
        padded = F.pad(x, (0, 0, 0, _LEAST_INT8_ROWS - len(x))) if short else x
        plain = int_mm(padded, weight.T)[: len(x)]
    elif x.is_cuda and dtype == torch.bfloat16:
        return scaled_mm(x, weight.T, x_scale[:, None].clone(), scale[None], out_dtype=dtype)
    else:
        one = scale.new_ones(())
        plain = scaled_mm(x, weight.T, one, one, out_dtype=torch.float32)
    return (plain * scale).mul_(x_scale[:, None]).to(dtype)


def _dequantized_product(x: Tensor, x_scale: Tensor, weight: Tensor, scale: Tensor) -> Tensor:
    return torch.einsum("mk,nk->mn", x * x_scale[:, None], weight * scale[:, None])


def _operands(sizes: Sizes, specs: Specs, draw: Draw) -> dict[str, Any]:
    """The first four tensors, scaled so that the product's SD is about one."""
    x, x_scale, weight, scale, *_ = specs
    steps = {x_scale: step_for(sizes.dtype), scale: step_for(sizes.w_dtype)}
    steps[scale] /= math.sqrt(sizes.hidden_size)
    uniform = draw.of("float32").uniform
    scales = {
        name: uniform(specs[name].shape, step / 2, 1.5 * step) for name, step in steps.items()
    }
    return drawn(specs, draw, x, weight) | scales


def _matmul_tensors(sizes: Sizes) -> tuple[Specs, Specs]:
    m = rows_of(sizes)
    k = sizes.hidden_size
    n = sizes.new_hidden_size
    inputs = {"hidden_states": Spec(sizes.dtype, (m, k)), "per_token_scale": Spec("float32", (m,))}
    inputs |= {"expert_weight": Spec(sizes.w_dtype, (n, k)), "expert_scale": Spec("float32", (n,))}
    return inputs, {"y": Spec(sizes.dst_dtype, (m, n))}


def _matmul_operands(inputs: dict[str, Any]) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    weight = inputs["expert_weight"]
    scale = inputs["expert_scale"]
    return inputs["hidden_states"], inputs["per_token_scale"], weight, scale


def _gating_tensors(sizes: Sizes) -> tuple[Specs, Specs]:
    m = rows_of(sizes)
    k = sizes.hidden_size
    n = sizes.num_experts
    inputs = {
        "hidden_states": Spec(sizes.dtype, (m, k)),
        "gating_weight": Spec(sizes.dtype, (n, k)),
    }
    return inputs, {"gating_output": Spec(sizes.dst_dtype, (m, n))}


def group_tensors(sizes: Sizes) -> tuple[Specs, Specs]:
    m = routing.scattered(sizes)
    k = sizes.hidden_size
    n = sizes.new_hidden_size
    experts = sizes.num_experts // sizes.ep_size
    inputs = {
        "scatter_tokens": Spec(sizes.dtype, (m, k)),
        "per_token_scale": Spec("float32", (m,)),
        "experts_weight": Spec(sizes.w_dtype, (experts, n, k)),
        "experts_scale": Spec("float32", (experts, n)),
    }
    return inputs | routing.run_specs(sizes), {"y": Spec(sizes.dst_dtype, (m, n))}


def group_inputs(sizes: Sizes, specs: Specs, draw: Draw) -> dict[str, Any]:
    return _operands(sizes, specs, draw) | routing.run_inputs(sizes, draw)


def group_flops(sizes: Sizes) -> int:
    return int(2 * routing.scattered(sizes) * sizes.hidden_size * sizes.new_hidden_size)


def group_product(counts: tuple[int, ...], dst_dtype: str, **inputs: Any) -> Tensor:
    x = inputs["scatter_tokens"]
    x_scale = inputs["per_token_scale"]
    weights = inputs["experts_weight"]
    scales = inputs["experts_scale"]
    dtype = torch_dtype(dst_dtype)
    aligned = not (weights.shape[1] % 8 or weights.shape[2] % 8) and x.device.type in (
        "cpu",
        "cuda",
    )
    if x.dtype == weights.dtype == torch.bfloat16 and aligned and hasattr(F, "grouped_mm"):
        on_device = inputs["experts_token_count"]
        plain = F.grouped_mm(x, weights.mT, offs=inputs["experts_token_offset"] + on_device)
        by_row = scales.repeat_interleave(on_device, 0, output_size=len(x))
        return by_row.mul_(plain).mul_(x_scale[:, None]).to(dtype)  # type: ignore[no-any-return]
    runs = zip(x.split(counts), x_scale.split(counts), weights, scales, strict=True)
    return torch.cat([_product(*run, dtype) for run in runs if len(run[0])])


def group_reference(**inputs: Any) -> Tensor:
    starts, counts = (inputs[f"experts_token_{name}"].tolist() for name in ("offset", "count"))
    x = inputs["scatter_tokens"]
    x_scale = inputs["per_token_scale"]
    products = []
    for expert, (start, count) in enumerate(zip(starts, counts, strict=True)):
        own = inputs["experts_weight"][expert], inputs["experts_scale"][expert]
        rows = slice(start, start + count)
        products.append(_dequantized_product(x[rows], x_scale[rows], *own))
    return torch.cat(products)


OPERATORS = [
    named_operator(
        "quant_matmul",
        _matmul_tensors,
        _operands,
        lambda sizes: 2 * rows_of(sizes) * sizes.hidden_size * sizes.new_hidden_size,
        call=lambda dst_dtype, **inputs: _product(
            *_matmul_operands(inputs), torch_dtype(dst_dtype)
        ),
        reference=lambda **inputs: _dequantized_product(*_matmul_operands(inputs)),
        params=TOKENS | QUANTIZED,
        dtypes=DTYPES,
    ),
    named_operator(
        "moe_gating_gemm",
        _gating_tensors,
        lambda sizes, specs, draw: drawn(specs, draw, *specs),
        lambda sizes: 2 * rows_of(sizes) * sizes.hidden_size * sizes.num_experts,
        call=lambda hidden_states, gating_weight, dst_dtype: F.linear(
            hidden_states, gating_weight
        ).to(torch_dtype(dst_dtype)),
        reference=lambda hidden_states, gating_weight: (gating_weight @ hidden_states.T).T,
        params=TOKENS
        | dict.fromkeys(["hidden_size", "num_experts"], REQUIRED)
        | dict.fromkeys(["compute_dtype", "dst_dtype"], LIKE_DTYPE),
        dtypes=("float32", "bfloat16", "float16"),
    ),
    named_operator(
        "moe_quant_group_gemm",
        group_tensors,
        group_inputs,
        group_flops,
        call=group_product,
        reference=group_reference,
        params=TOKENS | routing.ROUTING | QUANTIZED,
        dtypes=DTYPES,
    ),
]
