"""How much of a collective's buffer crosses each link: the factors of nccl-tests."""

from collections.abc import Callable


def _whole(ranks: int) -> float:
    return 1.0


def _all_but_own_share(ranks: int) -> float:
    return (ranks - 1) / ranks


BUS_FACTORS: dict[str, Callable[[int], float]] = {
    "allreduce": lambda ranks: 2 * _all_but_own_share(ranks),
    "allgather": _all_but_own_share,
    "reducescatter": _all_but_own_share,
    "alltoall": _all_but_own_share,
    "gather": _all_but_own_share,
    "scatter": _all_but_own_share,
    "broadcast": _whole,
    "reduce": _whole,
    "p2p": _whole,
}
