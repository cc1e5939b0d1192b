"""The bytes that an operator really reads and writes."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..calls.tensors import count_bytes
from ..compat.torch_operators import Schema, tensors_among

Arguments = Mapping[str, Any]

# These take a tensor's shape from this argument, or overwrite it, and read none of it.
_UNREAD = dict.fromkeys(
    (
        *("copy_", "fill_", "zero_", "_foreach_copy_", "_foreach_zero_", "copy", "fill"),
        *("normal_", "uniform_", "bernoulli_", "random_", "exponential_", "geometric_"),
        *("zeros_like", "ones_like", "full_like", "rand_like", "randn_like", "randint_like"),
        *("new_zeros", "new_ones", "new_full", "nll_loss_backward", "nll_loss2d_backward"),
        *("max_pool2d_with_indices_backward", "avg_pool2d_backward"),
    ),
    "self",
)
# These read only as much of this argument as they return.
_GATHERS = {
    "embedding": "weight",
    **dict.fromkeys(("index", "_unsafe_index", "index_select", "gather", "take"), "self"),
}
_SCATTERS = ("scatter_", "scatter_add_", "scatter_reduce_", "put_")
_ROW_WRITES = ("index_add_", "index_copy_", "index_reduce_", "index_fill_")


def bytes_touched(schema: Schema, arguments: Arguments, results: list[Tensor]) -> int:
    """Each distinct tensor counts once for reading, and once for writing."""
    new = count_bytes(results) if schema.returns_new else 0
    total = new
    read: list[Tensor] = []
    for name in schema.tensors:
        tensors = tensors_among(arguments.get(name))
        if not tensors:
            continue
        part = _part_touched(schema.name, name, arguments, new)
        if part is not None:
            uses = 2 if name in schema.written and _accumulates(schema.name, arguments) else 1
            total += uses * min(part, count_bytes(tensors))
            continue
        if name in schema.written:
            total += count_bytes(tensors)
        if name not in schema.outs and _UNREAD.get(schema.name) != name:
            read += tensors
    return total + count_bytes(read)


def _accumulates(operator: str, arguments: Arguments) -> bool:
    return "add" in operator or "reduce" in operator or bool(arguments.get("accumulate"))


def _part_touched(operator: str, name: str, arguments: Arguments, new: int) -> int | None:
    """The bytes of this argument, if the operator's indices choose among them."""
    whole = arguments[name]
    if _GATHERS.get(operator) == name:
        return new
    if operator.startswith("_embedding_bag") and name == "weight":
        return int(arguments["indices"].numel() * whole.shape[-1] * whole.element_size())
    if name != "self" or not isinstance(whole, Tensor):
        return None
    if operator in ("nll_loss_forward", "nll_loss2d_forward"):
        elements = arguments["target"].numel()
    elif operator in _SCATTERS:
        elements = arguments["index"].numel()
    elif operator in _ROW_WRITES and whole.dim():
        row = whole.numel() // max(whole.shape[arguments["dim"]], 1)
        elements = arguments["index"].numel() * row
    elif operator in ("index_put_", "_index_put_impl_"):
        elements = _elements_indexed(whole, arguments["indices"])
    else:
        return None
    return int(elements * whole.element_size())


def _elements_indexed(whole: Tensor, indices: list[Tensor | None]) -> int:
    if any(index is not None and index.dtype == torch.bool for index in indices):
        return whole.numel()  # a mask is scanned whole
    shapes = [index.shape for index in indices if index is not None]
    chosen = max((math.prod(shape) for shape in shapes), default=1)
    given = [*indices, *[None] * (whole.dim() - len(indices))]
    return chosen * math.prod(s for s, i in zip(whole.shape, given, strict=True) if i is None)
