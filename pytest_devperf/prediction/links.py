"""The time of a collective, and of a copy between the host and the device."""

import functools
import math

from ..records.row import BUS_FACTORS
from ..records.trace import Copy, Transfer
from ..units import counted
from .constants import Model

_COPY_US = 3.0
_PINNED = 0.8  # what a copy gets of the link's rate, after the protocol's share


def transfer_time(transfer: Transfer, model: Model) -> float:
    """NCCL passes the pieces round a ring, and uses the network card of each rank in a node."""
    constants = model.constants
    target = model.target
    size = len(transfer.ranks)
    if size <= 1:
        return 0.0
    nodes = nodes_of(transfer.ranks, target.gpus_per_node)
    local = size / nodes
    on_links = transfer.bytes * BUS_FACTORS[transfer.kind](size)
    share = constants.link_allreduce if transfer.kind == "allreduce" else constants.link
    within = on_links / (target.link_gbps * 1e3 * share) if local > 1 else 0
    card = target.network_gbps * 1e3 * constants.network
    if nodes == 1:
        between = 0.0
    elif transfer.kind == "alltoall":  # each rank sends its own pieces to the other nodes
        between = transfer.bytes * (1 - 1 / nodes) / card
    else:
        between = on_links / (card * local)
    ramp = math.sqrt(within * constants.link_ramp_us)
    moving = max(within + ramp, between)
    return constants.collective_us + _latency(transfer, local, nodes, model) + moving


def _latency(transfer: Transfer, local: float, nodes: int, model: Model) -> float:
    link = model.constants.link_step_us
    network = model.constants.network_step_us
    if transfer.kind in ("alltoall", "p2p"):  # all are sent at once, after a handshake
        return 2 * network if nodes > 1 else link
    if transfer.kind == "allreduce":  # up a tree of the nodes, and down again
        return 2 * ((local - 1) * link + math.log2(nodes) * network)
    return nodes * (local - 1) * link + (nodes - 1) * network


@functools.cache
def nodes_of(ranks: tuple[int, ...], gpus_per_node: int) -> int:
    return len({rank // gpus_per_node for rank in ranks})


def reach_of(transfer: Transfer, model: Model) -> str:
    """Such as `64 ranks on 8 nodes`."""
    nodes = nodes_of(transfer.ranks, model.target.gpus_per_node)
    return f"{counted(len(transfer.ranks), 'rank')} on {counted(nodes, 'node')}"


def copy_time(copy: Copy, model: Model) -> float:
    constants = model.constants
    gbps = model.target.host_link_gbps * _PINNED
    if not copy.is_pinned and copy.is_to_host:
        gbps = min(gbps, constants.pageable_to_host_gbps)
    elif not copy.is_pinned:
        gbps = min(gbps, constants.pageable_to_device_gbps)
    return _COPY_US + copy.link_bytes / (gbps * 1e3)
