"""Operators that run on every rank of a group. The flattened buffer is what gets split."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ..devices.ranks.communicators import Comm
from ..records.dtypes import NUMBERS
from ..records.row import BUS_FACTORS
from .comparison import Computed, check_close, check_equal
from .draw import Draw
from .operator import Operator
from .problem import ONE_SHAPE, TWO_EQUAL_SHAPES, Problem, ShapeRule

Ranks = Sequence[Sequence[Tensor]]  # every rank's inputs
_Reference = Callable[[Ranks, int], Tensor | None]
_SPLITTING = ("whole", "share")
_JOINING = ("share", "whole")
_TWO_BUFFERS = ("whole", "whole")


@dataclass(frozen=True, kw_only=True)
class CollectiveOperator(Operator):
    """`call` takes the `Comm` first. `reference` takes every rank's inputs, and this rank.

    A reference of None means that this rank's output is undefined.
    """

    dtypes: Sequence[str] = NUMBERS
    in_place: bool = True


def _collective(
    name: str,
    call: Callable[..., Tensor],
    reference: _Reference,
    kind: str = "",
    parts: Sequence[str] = ("whole",),
    **fields: Any,
) -> CollectiveOperator:
    """`parts` says of each input whether it is the "whole" buffer or one rank's "share"."""
    kind = kind or name

    def inputs(problem: Problem, draw: Draw) -> list[Tensor]:
        # A buffer that doesn't split evenly is padded.
        share = math.ceil(problem.elements() / problem.group)
        split = "share" in parts or kind == "alltoall"
        whole = share * problem.group if split else problem.elements()
        return [draw.normal([whole if part == "whole" else share]) for part in parts]

    fields.setdefault("layout", TWO_EQUAL_SHAPES if parts == _TWO_BUFFERS else ONE_SHAPE)
    fields |= {"check": _check_sum if "reduce" in kind else check_equal, "inputs": inputs}
    fields |= {"traffic": lambda p: (p.nbytes(), 0), "bus_factor": BUS_FACTORS[kind]}
    return CollectiveOperator(name=name, call=call, reference=reference, **fields)


def _check_sum(outcome: Computed) -> None:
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
    steps = (dist.irecv, destination, comm.rank - 1), (dist.isend, source, comm.rank + 1)
    own: list[Any] = [step for step in steps if 0 <= step[2] < comm.size]
    # NCCL runs a rank's receive and send one after the other, unless they are one batch.
    _wait(dist.batch_isend_irecv([dist.P2POp(*step) for step in own]))
    return destination


def _circle(comm: Comm, source: Tensor, destination: Tensor) -> Tensor:
    send = dist.P2POp(dist.isend, source, (comm.rank + 1) % comm.size)
    receive = dist.P2POp(dist.irecv, destination, (comm.rank - 1) % comm.size)
    _wait(dist.batch_isend_irecv([send, receive]))
    return destination


def _wait(requests: Sequence[Any]) -> None:
    for request in requests:
        request.wait()


def _fits_hierarchy(problem: Problem) -> bool:
    inner = problem.params["inner"]
    return len(problem.shapes) == 1 and (not inner or (inner > 1 and problem.group % inner == 0))


def _own_share(whole: Callable[[Ranks], Tensor]) -> _Reference:
    return lambda ranks, rank: whole(ranks).chunk(len(ranks))[rank]


def _at_root(whole: Callable[[Ranks], Tensor]) -> _Reference:
    return lambda ranks, rank: None if rank else whole(ranks)


_RINGS = ShapeRule(
    "one shape, and from 1 to 32 rings",
    lambda p: len(p.shapes) == 1 and 1 <= p.params["rings"] <= 32,
)
_NODES = ShapeRule("one shape, and an inner above 1 that divides the group", _fits_hierarchy)
_summing = functools.partial(_collective, reference=_sum, kind="allreduce")

OPERATORS = [
    _summing("allreduce", _allreduce),
    _summing("striped_allreduce", _striped_allreduce, params={"rings": 2}, layout=_RINGS),
    # An inner of 0 means the ranks of a real node.
    _summing("hierarchical_allreduce", _hierarchical_allreduce, params={"inner": 0}, layout=_NODES),
    _collective("reduce", _reduce, _at_root(_sum)),
    _collective("allgather", _allgather, _shares, parts=_JOINING),
    _collective("reducescatter", _reducescatter, _own_share(_sum), parts=_SPLITTING),
    _collective("comm_gather", _gather, _at_root(_shares), "gather", _JOINING),
    _collective("comm_scatter", _scatter, _own_share(lambda r: r[0][0]), "scatter", _SPLITTING),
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
