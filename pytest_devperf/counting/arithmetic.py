"""An operator's FLOPs and comparisons. As is usual, only products have FLOPs."""

import math
import re
from collections.abc import Callable, Iterable

from torch import Tensor

from ..compat.torch_operators import tensors_among
from .traffic import Arguments

Formula = Callable[[Arguments, list[Tensor]], int]

_PRODUCT = re.compile(r"mm$|conv|attention|linear|^(?!aten::|c10d::|profiler::)\w+::\w+$")
_ATTENTION = re.compile(r"_scaled_dot_product_\w+_attention")


def may_have_flops(operators: Iterable[str]) -> bool:
    """By their names in a profile. A custom operator may call products."""
    return any(map(_PRODUCT.search, operators))


def flops_of(operator: str, arguments: Arguments, results: list[Tensor]) -> int:
    if operator in _FORMULAS:
        return _FORMULAS[operator](arguments, results)
    if _ATTENTION.match(operator) and not operator.endswith("_math"):
        return _attention(arguments, is_backward="backward" in operator)
    return 0


def comparisons_of(operator: str, arguments: Arguments) -> int:
    """Sorting takes far longer than its bytes suggest."""
    values = arguments.get("self")
    if not isinstance(values, Tensor) or not values.dim():
        return 0
    if operator in ("sort", "argsort"):
        among = values.shape[arguments.get("dim", -1)]
    elif operator == "topk":
        among = arguments["k"]
    elif operator in ("_unique", "_unique2", "unique_dim"):
        among = values.numel()
    elif operator in ("median", "nanmedian", "kthvalue"):
        among = 4  # a selection looks at each element about twice
    elif operator in ("searchsorted", "bucketize"):
        among = arguments.get("sorted_sequence", arguments.get("boundaries")).shape[-1]
    else:
        return 0
    return round(values.numel() * math.log2(max(among, 1)))


def _product(left: str) -> Formula:
    """Each element of the result sums over the last dimension of the left factor."""
    return lambda arguments, results: 2 * results[0].numel() * arguments[left].shape[-1]


def _summed_products(arguments: Arguments, results: list[Tensor]) -> int:
    return int(2 * arguments["batch1"].numel() * results[0].shape[-1])


def _grouped_product(arguments: Arguments, results: list[Tensor]) -> int:
    """The groups divide one dimension among them, so each row meets one matrix."""
    left = arguments["self"]
    right = arguments["mat2"]
    if left.dim() == 3 and right.dim() == 2:
        return int(2 * left.shape[-2] * right.numel())
    return int(2 * left.numel() * right.shape[-1])


def _convolution(arguments: Arguments, results: list[Tensor]) -> int:
    dense = arguments["input"] if arguments.get("transposed") else results[0]
    return int(2 * dense.numel() * math.prod(arguments["weight"].shape[1:]))


def _convolution_backward(arguments: Arguments, results: list[Tensor]) -> int:
    forward = _convolution(arguments, [arguments["grad_output"]])
    return forward * sum(arguments["output_mask"][:2])


def _attention(arguments: Arguments, is_backward: bool) -> int:
    """By the query's heads, of which a grouped key has fewer."""
    query, key, value = (arguments[name] for name in ("query", "key", "value"))
    scores = query.numel() // query.shape[-1] * key.shape[-2]
    if is_backward:  # it computes the scores again
        return int(2 * scores * (3 * query.shape[-1] + 2 * value.shape[-1]))
    return int(2 * scores * (query.shape[-1] + value.shape[-1]))


def _self_attention(arguments: Arguments, results: list[Tensor]) -> int:
    """Of the fast paths of `MultiheadAttention` and `TransformerEncoderLayer`."""
    source = arguments["src" if "src" in arguments else "query"]
    lengths = [len(each) for each in source.unbind()] if source.is_nested else []
    lengths = lengths or [source.shape[1]] * len(source)
    weights = (each for name, each in arguments.items() if "weight" in name)
    per_token = sum(each.numel() for each in tensors_among(list(weights)) if each.dim() == 2)
    return sum(2 * n * per_token + 4 * n * n * arguments["embed_dim"] for n in lengths)


def _distances(arguments: Arguments, results: list[Tensor]) -> int:
    return int(2 * results[0].numel() * arguments["x1"].shape[-1])


def _recurrent_layer(arguments: Arguments, results: list[Tensor]) -> int:
    steps = math.prod(arguments["input"].shape[:-1])
    weights = [arguments[name] for name in ("weight0", "weight1", "weight2") if name in arguments]
    return 2 * steps * sum(each.numel() for each in tensors_among(weights) if each.dim() == 2)


_FORMULAS: dict[str, Formula] = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot", "vdot", "_int_mm", "_scaled_mm"), _product("self")),
    **dict.fromkeys(("addmm", "addmm_", "_addmm_activation"), _product("mat1")),
    **dict.fromkeys(("addmv", "addmv_"), _product("mat")),
    **dict.fromkeys(("baddbmm", "baddbmm_"), _product("batch1")),
    **dict.fromkeys(("addbmm", "addbmm_"), _summed_products),
    **dict.fromkeys(("_grouped_mm", "_scaled_grouped_mm"), _grouped_product),
    **dict.fromkeys(("convolution", "_convolution"), _convolution),
    "convolution_backward": _convolution_backward,
    **dict.fromkeys(("_cdist_forward", "_euclidean_dist"), _distances),
    "_native_multi_head_attention": _self_attention,
    "_transformer_encoder_layer_fwd": _self_attention,
    "mkldnn_rnn_layer": _recurrent_layer,
    "mkldnn_rnn_layer_backward": lambda *given: 2 * _recurrent_layer(*given),
}
