"""Operators that move rows by index."""

import math
from operator import getitem

import torch
import torch.nn.functional as F
from torch import Tensor

from ..records.dtypes import FLOATS, NUMBERS
from .comparison import Computed, check_close, check_equal
from .draw import Draw
from .operator import Operator, family
from .problem import ONE_SHAPE, Problem, ShapeRule


def _per_element(index: Tensor, like: Tensor) -> Tensor:
    return index.view(-1, *[1] * (like.dim() - 1)).expand_as(like)


def _permutation_inputs(problem: Problem, draw: Draw) -> list[Tensor]:
    [shape] = problem.shapes
    return [draw.normal(shape), draw.indices(shape[0], shape[0])]


def _lookup_fits(problem: Problem) -> bool:
    table = problem.shapes[0]
    picked = problem.shapes[-1]
    return len(problem.shapes) <= 2 and len(table) == 2 and picked[1:] in ((), table[1:])


def _lookup_traffic(problem: Problem) -> tuple[int, int]:
    count = problem.shapes[-1][0]
    rows = count * problem.shapes[0][1] * problem.itemsize
    return rows + torch.int64.itemsize * count, rows


def _lookup_inputs(problem: Problem, draw: Draw) -> list[Tensor]:
    table = problem.shapes[0]
    picked = problem.shapes[-1]
    return [draw.normal(table), draw.indices(picked[0], table[0])]


def _index_add_inputs(problem: Problem, draw: Draw) -> list[Tensor]:
    destination, source = problem.shapes
    return [draw.normal(destination), draw.indices(source[0], destination[0]), draw.normal(source)]


def _check_index_add(outcome: Computed) -> None:
    destination, source = outcome.problem.shapes
    # Each addition to a row rounds once more.
    check_close(outcome, slack=math.sqrt(math.ceil(source[0] / destination[0])))


_TABLE = ShapeRule(
    "a table and how many of its rows to pick, such as [[50000, 512], [1024]]",
    _lookup_fits,
    of_size=lambda rows, columns: ((rows, columns), (rows,)),
)
_lookup = family(
    inputs=_lookup_inputs, traffic=_lookup_traffic, dtypes=NUMBERS, layout=_TABLE, check=check_equal
)
_permutation = family(
    inputs=_permutation_inputs,
    traffic=lambda p: (p.nbytes() + torch.int64.itemsize * p.shapes[0][0], p.nbytes()),
    dtypes=NUMBERS,
    layout=ONE_SHAPE,
    check=check_equal,
)

OPERATORS = [
    _permutation("gather", lambda x, index: x.gather(0, _per_element(index, x)), getitem),
    _permutation(
        "scatter",
        lambda x, index: torch.empty_like(x).scatter_(0, _per_element(index, x), x),
        lambda x, index: x[index.argsort()],
    ),
    _lookup("index_select", lambda table, index: table.index_select(0, index), getitem),
    _lookup("embedding", lambda table, index: F.embedding(index, table), getitem),
    Operator(
        name="index_add",
        call=lambda destination, index, source: destination.index_add_(0, index, source),
        reference=lambda rows, index, source: rows.index_put((index,), source, accumulate=True),
        inputs=_index_add_inputs,
        traffic=lambda p: (2 * p.nbytes(1) + torch.int64.itemsize * p.shapes[1][0], p.nbytes(1)),
        flops=lambda p: p.elements(1),
        dtypes=(*FLOATS, "int32", "int64"),
        in_place=True,
        layout=ShapeRule(
            "a destination and a source with equal rows, such as [[64, 512], [1024, 512]]",
            lambda p: len(p.shapes) == 2 and p.shapes[0][1:] == p.shapes[1][1:],
            of_size=lambda rows, columns: ((max(1, rows // 2), columns), (rows, columns)),
            batch=lambda shapes: shapes[1][0],
        ),
        check=_check_index_add,
    ),
]
