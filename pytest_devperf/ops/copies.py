"""Operators that only move memory."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..records.dtypes import NUMBERS
from .checks import check_equal
from .draw import Draw
from .layouts import ONE_SHAPE
from .operator import Operator
from .problem import Problem


def _copy(name: str, host_side: int | None, **fields: Any) -> Operator:
    def inputs(problem: Problem, draw: Draw) -> list[Tensor]:
        source_and_destination = [draw.normal(problem.shapes[0]) for _ in range(2)]
        if host_side is not None:
            source_and_destination[host_side] = draw.on_host(source_and_destination[host_side])
        return source_and_destination

    return Operator(
        name=name,
        call=lambda source, destination: destination.copy_(source, non_blocking=True),
        reference=lambda source, destination: source,
        inputs=inputs,
        dtypes=NUMBERS,
        in_place=True,
        layout=ONE_SHAPE,
        check=check_equal,
        **fields,
    )


_OVER_THE_HOST_LINK: dict[str, Callable[..., Any]] = {
    "traffic": lambda p: (p.nbytes(), 0),
    "bus_factor": lambda group: 1.0,
}

OPERATORS = [
    _copy("host2device", host_side=0, **_OVER_THE_HOST_LINK),
    _copy("device2host", host_side=1, **_OVER_THE_HOST_LINK),
    _copy("device2device", host_side=None, traffic=lambda p: (p.nbytes(), p.nbytes())),
    Operator(
        name="memset",
        call=Tensor.zero_,
        reference=torch.zeros_like,
        traffic=lambda p: (0, p.nbytes()),
        dtypes=NUMBERS,
        in_place=True,
        layout=ONE_SHAPE,
        check=check_equal,
    ),
]
