"""Operators that work along the last dimension: norms, reductions and orderings."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..records.dtypes import FLOATS, NUMBERS
from .comparison import check_equal, check_selection
from .draw import Draw
from .operator import family
from .problem import ONE_SHAPE, Problem, ShapeRule

# 1,024 distinct values that even bfloat16 holds exactly.
_UNIQUE_POOL = [mantissa << exponent for exponent in range(8) for mantissa in range(128, 256)]


def _softmax(x: Tensor) -> Tensor:
    powers = (x - x.amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True)


def _rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight


def _norm_inputs(problem: Problem, draw: Draw) -> list[Tensor]:
    [shape] = problem.shapes
    # Off-centre and not of unit variance, so that a kernel which skips either step is wrong.
    return [draw.uniform(shape, -2, 4), draw.uniform(shape[-1:], 0.5, 1.5)]


def _pick_traffic(problem: Problem) -> tuple[int, int]:
    picked = problem.rows * problem.params.get("k", 1)
    return problem.nbytes(), picked * (problem.itemsize + torch.int64.itemsize)


def _ordering_traffic(problem: Problem) -> tuple[int, int]:
    return problem.nbytes(), problem.elements() * (problem.itemsize + torch.int64.itemsize)


def _topk(x: Tensor, k: int) -> list[Tensor]:
    return [result[..., :k] for result in x.sort(descending=True)]


_WITH_K = ShapeRule(
    "one shape, and a k from 1 to its last dimension",
    lambda p: len(p.shapes) == 1 and 1 <= p.params["k"] <= p.shapes[0][-1],
)
_rowwise = family(layout=ONE_SHAPE)
_norm = family(
    inputs=_norm_inputs,
    traffic=lambda p: (p.nbytes() + p.shapes[0][-1] * p.itemsize, p.nbytes()),
    params={"eps": 1e-5},
    layout=ONE_SHAPE,
)
_pick = family(traffic=_pick_traffic, dtypes=NUMBERS, layout=ONE_SHAPE, check=check_selection)

OPERATORS = [
    _rowwise(
        "softmax", lambda x: torch.softmax(x, -1), _softmax, traffic=lambda p: (p.nbytes(),) * 2
    ),
    _norm(
        "layernorm",
        lambda x, weight, eps: F.layer_norm(x, weight.shape, weight, eps=eps),
        lambda x, weight, eps: _rms_norm(x - x.mean(-1, keepdim=True), weight, eps),
    ),
    _norm("rms_norm", lambda x, weight, eps: F.rms_norm(x, weight.shape, weight, eps), _rms_norm),
    _rowwise(
        "reduce_sum",
        lambda x: x.sum(-1, keepdim=True, dtype=x.dtype),
        lambda x: x.flip(-1).sum(-1, dtype=x.dtype),
        traffic=lambda p: (p.nbytes(), p.rows * p.itemsize),
        flops=Problem.elements,
        dtypes=(*FLOATS, "int32", "int64"),
    ),
    _pick("reduce_max", lambda x: x.max(-1, keepdim=True), lambda x: (x.amax(-1), x.argmax(-1))),
    _pick("reduce_min", lambda x: x.min(-1, keepdim=True), lambda x: (x.amin(-1), x.argmin(-1))),
    _pick("topk", torch.topk, _topk, params={"k": 8}, layout=_WITH_K),
    _pick("sort", torch.sort, lambda x: x.sort(stable=True), traffic=_ordering_traffic),
    _rowwise(
        "unique",
        lambda x: torch.unique(x, return_counts=True),
        lambda x: x.flatten().sort().values.unique_consecutive(return_counts=True),
        inputs=lambda p, draw: [draw.choice(p.shapes[0], _UNIQUE_POOL)],
        traffic=_ordering_traffic,
        dtypes=(*FLOATS, "int16", "int32", "int64"),
        check=check_equal,
    ),
]
