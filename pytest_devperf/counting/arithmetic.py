"""An operator's FLOPs and comparisons. As is usual, elementwise arithmetic has no FLOPs."""

import math
import re
from collections.abc import Callable, Iterable

from torch import Tensor

from ..compat.torch_operators import tensors_among
from .traffic import Arguments

Formula = Callable[[Arguments, list[Tensor]], int]

_PRODUCT = re.compile(r"mm$|conv|attention|linear|^(?!aten::|c10d::|profiler::)\w+::\w+$")
# These compute far more than they move, so their bytes alone don't price them.
_HEAVY = re.compile(
    r"linalg_(?!vector_norm|cross|check)|mm(_v2)?$|conv(?!ert|j)|attention|rnn|lstm(?!_cell)|_sparse"
)
# The names of the two factors of each product.
FACTORS = {
    **dict.fromkeys(("mm", "bmm", "_int_mm", "_scaled_mm", "_scaled_mm_v2"), ("self", "mat2")),
    **dict.fromkeys(("_weight_int4pack_mm", "_weight_int8pack_mm"), ("self", "mat2")),
    **dict.fromkeys(
        ("_grouped_mm", "_scaled_grouped_mm", "_scaled_grouped_mm_v2"), ("self", "mat2")
    ),
    **dict.fromkeys(("addmm", "addmm_", "_addmm_activation"), ("mat1", "mat2")),
    **dict.fromkeys(("baddbmm", "baddbmm_"), ("batch1", "batch2")),
}
# The FLOPs of each for a square matrix, over the cube of its side, as in Golub and Van Loan.
SOLVERS = {
    **dict.fromkeys(("linalg_cholesky_ex", "linalg_ldl_factor_ex"), 1 / 3),
    **dict.fromkeys(("linalg_lu_factor_ex", "linalg_lu", "_linalg_det", "_linalg_slogdet"), 2 / 3),
    **dict.fromkeys(("geqrf", "linalg_householder_product", "cholesky_inverse"), 4 / 3),
    **dict.fromkeys(("linalg_inv_ex", "cholesky_solve", "linalg_lu_solve", "ormqr"), 2),
    **dict.fromkeys(("linalg_solve_triangular", "triangular_solve"), 1),
    **dict.fromkeys(("_linalg_solve_ex", "linalg_qr", "linalg_lstsq"), 8 / 3),
    **dict.fromkeys(("_linalg_svd", "linalg_pinv", "linalg_eig"), 22),
    "_linalg_eigh": 9,
    "linalg_matrix_exp": 16,
}


def may_have_flops(operators: Iterable[str]) -> bool:
    """By their names in a profile. A custom operator may call products."""
    return any(map(_PRODUCT.search, operators))


def flops_of(operator: str, arguments: Arguments, results: list[Tensor]) -> int | None:
    """None for one that has FLOPs, and no formula here."""
    if operator in _FORMULAS:
        return _FORMULAS[operator](arguments, results)
    if operator in SOLVERS:
        return round(SOLVERS[operator] * _cubed(tensors_among(list(arguments.values()))))
    return None if _HEAVY.search(operator) else 0


def _cubed(matrices: list[Tensor]) -> int:
    """For each matrix of the batch, its longer side times the square of its shorter."""
    sides = (each.numel() * min(each.shape[-2:]) for each in matrices if each.dim() > 1)
    return max(sides, default=0)


def _transform(arguments: Arguments, results: list[Tensor]) -> int:
    signal = max(arguments["self"], results[0], key=Tensor.numel)
    length = math.prod(signal.shape[dim] for dim in arguments["dim"])
    per_point = 5 if arguments["self"].is_complex() and results[0].is_complex() else 2.5
    return round(per_point * signal.numel() * math.log2(max(length, 1)))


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
    return lambda arguments, results: 2 * results[0].numel() * _depth(arguments[left])


def _depth(left: Tensor) -> int:
    """An element of a packed dtype holds two numbers."""
    return left.shape[-1] * (2 if str(left.dtype).endswith("_x2") else 1)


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
    **{name: _product(left) for name, (left, _) in FACTORS.items()},
    **dict.fromkeys(("mv", "dot", "vdot"), _product("self")),
    **dict.fromkeys(("addmv", "addmv_"), _product("mat")),
    **dict.fromkeys(("addbmm", "addbmm_"), _summed_products),
    **{name: _grouped_product for name in FACTORS if "grouped" in name},
    **dict.fromkeys(("_fft_c2c", "_fft_r2c", "_fft_c2r"), _transform),
    **dict.fromkeys(("convolution", "_convolution"), _convolution),
    "convolution_backward": _convolution_backward,
    **dict.fromkeys(("_cdist_forward", "_euclidean_dist"), _distances),
    "_native_multi_head_attention": _self_attention,
    "_transformer_encoder_layer_fwd": _self_attention,
    "mkldnn_rnn_layer": _recurrent_layer,
    "mkldnn_rnn_layer_backward": lambda *given: 2 * _recurrent_layer(*given),
}
