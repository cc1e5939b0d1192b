"""Operators that work along the last dimension: norms, reductions and orderings."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ..records.dtypes import FLOATS, NUMBERS
from .checks import check_equal, check_selection
from .draw import Draw
from .layouts import ONE_SHAPE, Layout
from .operator import Operator
from .problem import Problem

_INDEX_BYTES = 8
# 1,024 distinct values that even bfloat16 holds exactly.
_UNIQUE_POOL = [mantissa << exponent for exponent in range(8) for mantissa in range(128, 256)]


def _softmax(x: Tensor) -> Tensor:
    powers = (x - x.amax(-1, keepdim=True)).exp_()
    return powers.div_(powers.sum(-1, keepdim=True))


def _rms_norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight


def _norm_inputs(problem: Problem, draw: Draw) -> list[Tensor]:
    [shape] = problem.shapes
    # Off-centre and not of unit variance, so that a kernel which skips either step is wrong.
    return [draw.uniform(shape, -2, 4), draw.uniform(shape[-1:], 0.5, 1.5)]


def _norm(name: str, call: Callable[..., Tensor], reference: Callable[..., Tensor]) -> Operator:
    return Operator(
        name=name,
        call=call,
        reference=reference,
        inputs=_norm_inputs,
        traffic=lambda p: (p.nbytes() + p.shapes[0][-1] * p.itemsize, p.nbytes()),
        params={"eps": 1e-5},
        layout=ONE_SHAPE,
    )


def _selection(
    name: str, call: Callable[..., object], reference: Callable[..., object]
) -> Operator:
    return Operator(
        name=name,
        call=call,
        reference=reference,
        traffic=lambda p: (p.nbytes(), p.rows * (p.itemsize + _INDEX_BYTES)),
        dtypes=NUMBERS,
        layout=ONE_SHAPE,
        check=check_selection,
    )


def _ordering_traffic(problem: Problem) -> tuple[int, int]:
    return problem.nbytes(), problem.elements() * (problem.itemsize + _INDEX_BYTES)


def _topk(x: Tensor, k: int) -> list[Tensor]:
    return [result[..., :k] for result in x.sort(descending=True)]


OPERATORS = [
    Operator(
        name="softmax",
        call=lambda x: torch.softmax(x, -1),
        reference=_softmax,
        traffic=lambda p: (p.nbytes(), p.nbytes()),
        layout=ONE_SHAPE,
    ),
    _norm(
        "layernorm",
        lambda x, weight, eps: F.layer_norm(x, weight.shape, weight, eps=eps),
        lambda x, weight, eps: _rms_norm(x - x.mean(-1, keepdim=True), weight, eps),
    ),
    _norm("rms_norm", lambda x, weight, eps: F.rms_norm(x, weight.shape, weight, eps), _rms_norm),
    Operator(
        name="reduce_sum",
        call=lambda x: x.sum(-1, keepdim=True, dtype=x.dtype),
        reference=lambda x: x.flip(-1).sum(-1, dtype=x.dtype),
        traffic=lambda p: (p.nbytes(), p.rows * p.itemsize),
        flops=Problem.elements,
        dtypes=(*FLOATS, "int32", "int64"),
        layout=ONE_SHAPE,
    ),
    _selection(
        "reduce_max", lambda x: x.max(-1, keepdim=True), lambda x: (x.amax(-1), x.argmax(-1))
    ),
    _selection(
        "reduce_min", lambda x: x.min(-1, keepdim=True), lambda x: (x.amin(-1), x.argmin(-1))
    ),
    Operator(
        name="topk",
        call=torch.topk,
        reference=_topk,
        traffic=lambda p: (p.nbytes(), p.rows * p.params["k"] * (p.itemsize + _INDEX_BYTES)),
        dtypes=NUMBERS,
        params={"k": 8},
        layout=Layout(
            "one shape, and a k from 1 to its last dimension",
            lambda p: len(p.shapes) == 1 and 1 <= p.params["k"] <= p.shapes[0][-1],
        ),
        check=check_selection,
    ),
    Operator(
        name="sort",
        call=torch.sort,
        reference=lambda x: x.sort(stable=True),
        traffic=_ordering_traffic,
        dtypes=NUMBERS,
        layout=ONE_SHAPE,
        check=check_selection,
    ),
    Operator(
        name="unique",
        call=lambda x: torch.unique(x, return_counts=True),
        reference=lambda x: x.flatten().sort().values.unique_consecutive(return_counts=True),
        inputs=lambda p, draw: [draw.choice(p.shapes[0], _UNIQUE_POOL)],
        traffic=_ordering_traffic,
        dtypes=(*FLOATS, "int16", "int32", "int64"),
        layout=ONE_SHAPE,
        check=check_equal,
    ),
]
