"""Operators that only move memory."""

from functools import partial

import torch
from torch import Tensor

from ..records.dtypes import NUMBERS
from .comparison import check_equal
from .draw import Draw
from .operator import family
from .problem import ONE_SHAPE, Problem


def _inputs(problem: Problem, draw: Draw, on_host: int | None = None) -> list[Tensor]:
    """The source and the destination, of which one may be in host memory."""
    tensors = (draw.normal(problem.shapes[0]) for _ in range(2))
    return [draw.on_host(t) if index == on_host else t for index, t in enumerate(tensors)]


def _copy(source: Tensor, destination: Tensor) -> Tensor:
    return destination.copy_(source, non_blocking=True)


def _source(source: Tensor, destination: Tensor) -> Tensor:
    return source


_SHARED = {"dtypes": NUMBERS, "layout": ONE_SHAPE, "check": check_equal, "in_place": True}
_on_device = family(**_SHARED, traffic=lambda p: (p.nbytes(), p.nbytes()))
_with_host = family(**_SHARED, traffic=lambda p: (p.nbytes(), 0), bus_factor=lambda group: 1.0)

OPERATORS = [
    _with_host("host2device", _copy, _source, inputs=partial(_inputs, on_host=0)),
    _with_host("device2host", _copy, _source, inputs=partial(_inputs, on_host=1)),
    _on_device("device2device", _copy, _source, inputs=_inputs),
    _on_device("memset", Tensor.zero_, torch.zeros_like, traffic=lambda p: (0, p.nbytes())),
]
