"""Values in 8 bits, with a scale."""

import torch
from torch import Tensor

from ...records.dtypes import FLOAT8
from ..draw import torch_dtype

_LARGEST = {torch.int8: 127, torch.float8_e4m3fn: 448}


def is_quantized(dtype: str) -> bool:
    return dtype in ("int8", FLOAT8, "int4", "mxfloat8", "mxfloat4")


def step_for(dtype: str) -> float:
    """The scale that gives drawn values of this dtype an SD of about one."""
    return 1 / 58 if dtype == "int8" else 1.0


def quantized(values: Tensor, dtype: torch.dtype) -> Tensor:
    largest = _LARGEST.get(dtype)
    if largest:
        values = (values.round() if dtype == torch.int8 else values).clamp(-largest, largest)
    return values.to(dtype)


def by_token(values: Tensor, dtype: str) -> tuple[Tensor, Tensor]:
    """Each row quantized by its own largest value, and the rows' scales."""
    kind = torch_dtype(dtype)
    scale = values.abs().amax(-1) / _LARGEST.get(kind, 1)
    return quantized(values / scale[:, None], kind), scale


def unrounded(values: Tensor, dtype: str) -> Tensor:
    """What a reference expects: the values within the dtype's range, and whole for int8."""
    largest = _LARGEST.get(torch_dtype(dtype), torch.inf)
    clipped = values.clip(-largest, largest)
    return clipped.round().short() if dtype == "int8" else clipped


def by_token_exactly(values: Tensor, dtype: str) -> tuple[Tensor, Tensor]:
    peak = torch.linalg.vector_norm(values, torch.inf, dim=1, keepdim=True)
    largest = _LARGEST.get(torch_dtype(dtype), 1)
    return unrounded(largest * values / peak, dtype), peak.flatten() / largest
