"""A plain collective like the case's own, as its probe.

On a CPU a collective's time follows how its threads and sockets happen to be served, which no
probe of the host shows. It runs past `torch.distributed`'s own names, which a test may wrap.
"""

import math
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch

from ...stats.probe_model import COLLECTIVE_PROBE
from ...units import KIB, MIB

_LEAST_BYTES = 4 * KIB  # smaller collectives all take the same time
_MOST_BYTES = 8 * MIB  # larger ones follow the machine alike, and take longer
_BYTES_AT_ONCE = 4 * MIB  # keeps a probe about as long as a sample
_MOST_CALLS = 8  # likewise, for small buffers
# By a pattern of the operator's name. Each takes the functions, a buffer and a spare one.
_KINDS: dict[str, Callable[[Any, torch.Tensor, torch.Tensor], object]] = {
    "allreduce": lambda c10d, x, spare: c10d.all_reduce(x),
    "alltoall": lambda c10d, x, spare: c10d.all_to_all_single(spare, x),
    "broadcast": lambda c10d, x, spare: c10d.broadcast(x, 0),
    "reduce_$": lambda c10d, x, spare: c10d.reduce(x, 0),
}


class ReferenceCollective(NamedTuple):
    name: str  # a baseline whose probe has another name is compared without a correction
    run: Callable[[], None]


def reference_like(
    operators: Iterable[str], size: int, ranks: int, least: Callable[[float], float]
) -> ReferenceCollective:
    """`least` gives the least of the ranks' values, since they must choose alike."""
    called = [name for name in operators if "c10d" in name]
    fitting = (i for i, kind in enumerate(_KINDS) if any(re.search(kind, name) for name in called))
    kind = list(_KINDS)[int(least(next(fitting, 0)))]
    size = 1 << round(math.log2(min(max(size, _LEAST_BYTES), _MOST_BYTES)))
    x, spare = torch.zeros(
        2, size // 4 // ranks * ranks, dtype=torch.float32, device="cpu"
    ).unbind()

    def run() -> None:
        for _ in range(min(max(_BYTES_AT_ONCE // size, 1), _MOST_CALLS)):
            _KINDS[kind](torch.distributed.distributed_c10d, x, spare)

    return ReferenceCollective(f"{COLLECTIVE_PROBE}{kind.strip('_$')} {size}", run)
