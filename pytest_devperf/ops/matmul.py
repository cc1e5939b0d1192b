"""Matrix products and attention."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from ..compat.torch_internals import int_mm
from ..errors import Unsupported
from ..records.dtypes import FLOATS
from .comparison import check_close
from .draw import Draw
from .operator import Operator, family
from .problem import Problem, ShapeRule, Shapes


def _product(left: Tensor, right: Tensor) -> Tensor:
    if left.dtype != torch.int8:
        return torch.matmul(left, right)
    if left.is_cuda and (left.shape[-2] <= 16 or right.shape[-2] % 8 or right.shape[-1] % 8):
        raise Unsupported("torch's int8 gemm on CUDA needs M > 16, and K and N divisible by 8")
    if left.dim() == 2:
        return int_mm(left, right)  # `mm` would wrap around in int8
    output = left.new_empty(*left.shape[:2], right.shape[2], dtype=torch.int32)
    for one_left, one_right, one_output in zip(left, right, output, strict=True):
        int_mm(one_left, one_right, out=one_output)
    return output


def _reference_product(left: Tensor, right: Tensor) -> Tensor:
    if left.dtype == torch.int8:
        return (left.double() @ right.double()).int()  # exact: the sums stay far below 2^53
    return (right.mT @ left.mT).mT


def _multipliable(pair: Shapes, rank: int) -> bool:
    if [len(shape) for shape in pair] != [rank, rank]:
        return False
    left, right = pair
    return bool(left[-1] == right[-2] and left[:-2] == right[:-2])


def _pairs(problem: Problem) -> Shapes:
    grouped = isinstance(problem.shapes[0][0], tuple)
    return problem.shapes if grouped else (problem.shapes,)


def _traffic(problem: Problem) -> tuple[int, int]:
    read = sum(math.prod(left) + math.prod(right) for left, right in _pairs(problem))
    written = sum(math.prod(left[:-1]) * right[-1] for left, right in _pairs(problem))
    return read * problem.itemsize, written * (4 if problem.dtype == "int8" else problem.itemsize)


def _flops(problem: Problem) -> int:
    return sum(2 * math.prod(left) * right[-1] for left, right in _pairs(problem))


_products = family(traffic=_traffic, flops=_flops, dtypes=(*FLOATS, "int8"))


def _gemm(name: str, rank: int, of_size: Callable[[int, int], Shapes]) -> Operator:
    expects = "[[M, K], [K, N]]" if rank == 2 else "[[b, M, K], [b, K, N]]"
    layout = ShapeRule(expects, lambda p: _multipliable(p.shapes, rank), of_size)
    return _products(name, _product, _reference_product, layout=layout)


def _group_inputs(problem: Problem, draw: Draw) -> list[list[Tensor]]:
    return [[draw.normal(shape) for shape in side] for side in zip(*problem.shapes, strict=True)]


def _attention(query: Tensor, key: Tensor, value: Tensor, causal: bool) -> Tensor:
    outputs = []
    heads = (tensor.flatten(0, 1) for tensor in (query, key, value))
    for q, k, v in zip(*heads, strict=True):  # head by head, as the scores are large
        scores = q @ k.T / math.sqrt(q.shape[-1])
        if causal:
            scores.masked_fill_(torch.ones_like(scores, dtype=torch.bool).triu_(1), -math.inf)
        outputs.append(scores.softmax(-1) @ v)
    return torch.stack(outputs).view_as(query)


def _attention_fits(problem: Problem) -> bool:
    if [len(shape) for shape in problem.shapes] != [4, 4, 4]:
        return False
    query, key, value = problem.shapes
    return bool(key == value and query[:2] == key[:2] and query[3] == key[3])


def _attention_flops(problem: Problem) -> int:
    queries = problem.shapes[0][2]
    keys = problem.shapes[1][2]
    pairs = queries * keys
    if problem.params["causal"]:
        diagonal = min(queries, keys)
        pairs = diagonal * (diagonal + 1) // 2 + (queries - diagonal) * keys
    return int(4 * problem.elements() // queries * pairs)


def _side(rows: int, columns: int) -> int:
    """A square's side for a size. It is small, since the work grows with its cube."""
    return max(32, math.isqrt(rows * columns) // 64 * 32)


OPERATORS = [
    _gemm("gemm", 2, lambda *size: ((_side(*size),) * 2,) * 2),
    _gemm("gemv", 2, lambda rows, columns: ((1, rows), (rows, columns))),
    _gemm("batch_gemm", 3, lambda *size: ((4, *(_side(*size) // 2,) * 2),) * 2),
    _products(
        "group_gemm",
        lambda lefts, rights: list(map(_product, lefts, rights)),
        lambda lefts, rights: list(map(_reference_product, lefts, rights)),
        inputs=_group_inputs,
        layout=ShapeRule(
            "a list of problems, each [[M, K], [K, N]]",
            lambda p: all(_multipliable(pair, 2) for pair in p.shapes),
            of_size=lambda *size: tuple(
                ((m, _side(*size)), (_side(*size),) * 2) for m in (32, 64, 96)
            ),
            batch=lambda shapes: 1,
            nested=True,
        ),
    ),
    Operator(
        name="attention",
        call=lambda q, k, v, causal: F.scaled_dot_product_attention(q, k, v, is_causal=causal),
        reference=_attention,
        traffic=lambda p: (p.nbytes(0) + p.nbytes(1) + p.nbytes(2), p.nbytes(0)),
        flops=_attention_flops,
        params={"causal": False},
        layout=ShapeRule(
            "q, k and v as [batch, heads, length, dim], with k and v alike",
            _attention_fits,
            of_size=lambda *size: ((1, 4, _side(*size), 64),) * 3,
        ),
        # Fused kernels round the probabilities to the dtype before the second product.
        check=lambda outcome: check_close(outcome, slack=2),
    ),
]
