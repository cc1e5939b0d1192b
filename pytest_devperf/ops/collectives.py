"""Operators that run on every rank of a group. The flattened buffer is what gets split."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ..core.dtypes import NUMBERS
from ..core.problem import Problem
from .draw import Draw
from .layouts import ONE_SHAPE, TWO_EQUAL_SHAPES, Layout
from .operator import Operator

Ranks = Sequence[Sequence[Tensor]]  # every rank's inputs


@dataclass(frozen=True, kw_only=True)
class Collective(Operator):
    """`call` takes `(*inputs, group)`; `reference` takes every rank's inputs and this rank."""


def _collective(
    name: str,
    call: Callable[..., Tensor],
    reference: Callable[[Ranks, int], Tensor],
    bus_factor: Callable[[int], float],
    parts: Sequence[str] = ("whole",),
    layout: Layout = ONE_SHAPE,
    **fields: Any,
) -> Collective:
    """`parts` says of each input whether it is the "whole" buffer or one rank's "share"."""

    def inputs(problem: Problem, draw: Draw) -> list[Tensor]:
        share = -(-problem.elements() // problem.group)
        whole = problem.elements() if parts == ("whole",) else share * problem.group
        return [draw.normal([whole if part == "whole" else share]) for part in parts]

    return Collective(
        name=name,
        call=call,
        reference=reference,
        inputs=inputs,
        traffic=lambda p: (p.nbytes(), 0),
        dtypes=NUMBERS,
        in_place=True,
        layout=layout,
        bus_factor=bus_factor,
        **fields,
    )


def _all_but_own_share(ranks: int) -> float:
    return (ranks - 1) / ranks


def _sum(ranks: Ranks) -> Tensor:
    first = ranks[0][0]
    return torch.stack([inputs[0] for inputs in ranks]).sum(0, dtype=first.dtype)


def _allreduce(buffer: Tensor, group: Any) -> Tensor:
    dist.all_reduce(buffer, group=group)
    return buffer


def _allgather(share: Tensor, whole: Tensor, group: Any) -> Tensor:
    # torch 2.13 renamed this call and the next, and warns on the old names.
    getattr(dist, "all_gather_single", dist.all_gather_into_tensor)(whole, share, group=group)
    return whole


def _reducescatter(whole: Tensor, share: Tensor, group: Any) -> Tensor:
    getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)(share, whole, group=group)
    return share


def _alltoall(source: Tensor, destination: Tensor, group: Any) -> Tensor:
    dist.all_to_all_single(destination, source, group=group)
    return destination


def _broadcast(buffer: Tensor, group: Any) -> Tensor:
    dist.broadcast(buffer, dist.get_global_rank(group, 0), group=group)
    return buffer


def _chain(source: Tensor, destination: Tensor, group: Any) -> Tensor:
    rank, requests = group.rank(), []
    if rank > 0:
        requests.append(dist.irecv(destination, dist.get_global_rank(group, rank - 1), group))
    if rank < group.size() - 1:
        requests.append(dist.isend(source, dist.get_global_rank(group, rank + 1), group))
    for request in filter(None, requests):
        request.wait()
    return destination


OPERATORS = [
    _collective(
        "allreduce",
        _allreduce,
        lambda ranks, rank: _sum(ranks),
        lambda ranks: 2 * _all_but_own_share(ranks),
    ),
    _collective(
        "allgather",
        _allgather,
        lambda ranks, rank: torch.cat([share for share, _ in ranks]),
        _all_but_own_share,
        parts=("share", "whole"),
    ),
    _collective(
        "reducescatter",
        _reducescatter,
        lambda ranks, rank: _sum(ranks).chunk(len(ranks))[rank],
        _all_but_own_share,
        parts=("whole", "share"),
    ),
    _collective(
        "alltoall",
        _alltoall,
        lambda ranks, rank: torch.cat([source.chunk(len(ranks))[rank] for source, _ in ranks]),
        _all_but_own_share,
        parts=("whole", "whole"),
        layout=TWO_EQUAL_SHAPES,
    ),
    _collective("broadcast", _broadcast, lambda ranks, rank: ranks[0][0], lambda ranks: 1.0),
    _collective(
        "p2p",
        _chain,
        lambda ranks, rank: ranks[rank - 1][0] if rank else ranks[0][1],
        lambda ranks: 1.0,
        parts=("whole", "whole"),
        layout=TWO_EQUAL_SHAPES,
    ),
]
