"""Operators that run on every rank of a group. The flattened buffer is what gets split."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ..comm.communicators import Comm
from ..records.dtypes import NUMBERS
from ..records.row import BUS_FACTORS
from .checks import Outcome, check_close, check_equal
from .draw import Draw
from .layouts import ONE_SHAPE, TWO_EQUAL_SHAPES, Layout
from .operator import Operator
from .problem import Problem

Ranks = Sequence[Sequence[Tensor]]  # every rank's inputs


@dataclass(frozen=True, kw_only=True)
class Collective(Operator):
    """`call` takes the `Comm` first. `reference` takes every rank's inputs, and this rank.

    A reference of None means that this rank's output is undefined.
    """


def _collective(
    name: str,
    call: Callable[..., Tensor],
    reference: Callable[[Ranks, int], Tensor | None],
    kind: str = "",
    parts: Sequence[str] = ("whole",),
    **fields: Any,
) -> Collective:
    """`parts` says of each input whether it is the "whole" buffer or one rank's "share"."""
    kind = kind or name

    def inputs(problem: Problem, draw: Draw) -> list[Tensor]:
        # A buffer that doesn't split evenly is padded.
        share = math.ceil(problem.elements() / problem.group)
        whole = (
            share * problem.group if "share" in parts or kind == "alltoall" else problem.elements()
        )
        return [draw.normal([whole if part == "whole" else share]) for part in parts]

    defaults: dict[str, Any] = {
        "layout": TWO_EQUAL_SHAPES if parts == ("whole", "whole") else ONE_SHAPE,
        "check": _check_sum if "reduce" in kind else check_equal,
    }
    return Collective(
        name=name,
        call=call,
        reference=reference,
        inputs=inputs,
        traffic=lambda p: (p.nbytes(), 0),
        dtypes=NUMBERS,
        in_place=True,
        bus_factor=BUS_FACTORS[kind],
        **defaults | fields,
    )


def _check_sum(outcome: Outcome) -> None:
    check_close(outcome, slack=math.sqrt(outcome.problem.group / 2))  # each rank rounds once more


def _sum(ranks: Ranks, rank: int = 0) -> Tensor:
    return torch.stack([inputs[0] for inputs in ranks]).sum(0, dtype=ranks[0][0].dtype)


def _shares(ranks: Ranks, rank: int = 0) -> Tensor:
    return torch.cat([inputs[0] for inputs in ranks])


def _allreduce(comm: Comm, buffer: Tensor) -> Tensor:
    dist.all_reduce(buffer)
    return buffer


def _striped_allreduce(comm: Comm, buffer: Tensor, rings: int) -> Tensor:
    stripes = enumerate(buffer.chunk(rings))
    _wait([dist.all_reduce(part, group=comm.ring(ring), async_op=True) for ring, part in stripes])
    return buffer


def _hierarchical_allreduce(comm: Comm, buffer: Tensor, inner: int) -> Tensor:
    nodes = comm.hierarchy(inner or None)
    leader = comm.rank - comm.rank % nodes.inner_size
    dist.reduce(buffer, leader, group=nodes.inner)
    if nodes.leaders:
        dist.all_reduce(buffer, group=nodes.leaders)
    dist.broadcast(buffer, leader, group=nodes.inner)
    return buffer


def _reduce(comm: Comm, buffer: Tensor) -> Tensor:
    dist.reduce(buffer, 0)
    return buffer


def _allgather(comm: Comm, share: Tensor, whole: Tensor) -> Tensor:
    # torch 2.13 renamed this call and the next, and warns on the old names.
    (getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor)(whole, share)
    return whole


def _reducescatter(comm: Comm, whole: Tensor, share: Tensor) -> Tensor:
    (getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor)(share, whole)
    return share


def _gather(comm: Comm, share: Tensor, whole: Tensor) -> Tensor:
    dist.gather(share, list(whole.chunk(comm.size)) if comm.rank == 0 else None, dst=0)
    return whole


def _scatter(comm: Comm, whole: Tensor, share: Tensor) -> Tensor:
    dist.scatter(share, list(whole.chunk(comm.size)) if comm.rank == 0 else None, src=0)
    return share


def _alltoall(comm: Comm, source: Tensor, destination: Tensor) -> Tensor:
    dist.all_to_all_single(destination, source)
    return destination


def _broadcast(comm: Comm, buffer: Tensor) -> Tensor:
    dist.broadcast(buffer, 0)
    return buffer


def _chain(comm: Comm, source: Tensor, destination: Tensor) -> Tensor:
    receive = [dist.irecv(destination, comm.rank - 1)] if comm.rank > 0 else []
    send = [dist.isend(source, comm.rank + 1)] if comm.rank < comm.size - 1 else []
    _wait([*receive, *send])
    return destination


def _circle(comm: Comm, source: Tensor, destination: Tensor) -> Tensor:
    send = dist.P2POp(dist.isend, source, (comm.rank + 1) % comm.size)
    receive = dist.P2POp(dist.irecv, destination, (comm.rank - 1) % comm.size)
    _wait(dist.batch_isend_irecv([send, receive]))
    return destination


def _wait(requests: Sequence[Any]) -> None:
    for request in requests:
        request.wait()


_SPLITTING, _JOINING, _TWO_BUFFERS = ("whole", "share"), ("share", "whole"), ("whole", "whole")

OPERATORS = [
    _collective("allreduce", _allreduce, _sum),
    _collective(
        "striped_allreduce",
        _striped_allreduce,
        _sum,
        "allreduce",
        params={"rings": 2},
        layout=Layout(
            "one shape, and from 1 to 32 rings",
            lambda p: len(p.shapes) == 1 and 1 <= p.params["rings"] <= 32,
        ),
    ),
    _collective(
        "hierarchical_allreduce",
        _hierarchical_allreduce,
        _sum,
        "allreduce",
        params={"inner": 0},  # the ranks of a real node
        layout=Layout(
            "one shape, and an inner above 1 that divides the group",
            lambda p: (
                len(p.shapes) == 1
                and ((inner := p.params["inner"]) == 0 or (inner > 1 and p.group % inner == 0))
            ),
        ),
    ),
    _collective("reduce", _reduce, lambda ranks, rank: None if rank else _sum(ranks)),
    _collective("allgather", _allgather, _shares, parts=_JOINING),
    _collective(
        "reducescatter",
        _reducescatter,
        lambda ranks, rank: _sum(ranks).chunk(len(ranks))[rank],
        parts=_SPLITTING,
    ),
    _collective(
        "comm_gather",
        _gather,
        lambda ranks, rank: None if rank else _shares(ranks),
        "gather",
        _JOINING,
    ),
    _collective(
        "comm_scatter",
        _scatter,
        lambda ranks, rank: ranks[0][0].chunk(len(ranks))[rank],
        "scatter",
        _SPLITTING,
    ),
    _collective(
        "alltoall",
        _alltoall,
        lambda ranks, rank: torch.cat([source.chunk(len(ranks))[rank] for source, _ in ranks]),
        parts=_TWO_BUFFERS,
    ),
    _collective("broadcast", _broadcast, lambda ranks, rank: ranks[0][0]),
    _collective(
        "p2p", _chain, lambda ranks, rank: ranks[rank - 1][0] if rank else None, parts=_TWO_BUFFERS
    ),
    _collective("batch_p2p", _circle, lambda ranks, rank: ranks[rank - 1][0], "p2p", _TWO_BUFFERS),
]
