"""A group of ranks as one device."""

import functools
import statistics
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from ...records.peaks import PeakBandwidth
from ...units import MIB, significant
from ..memory import Memory
from ..protocol import Device
from .probe import ReferenceCollective

_LINK_SIZES = (MIB, 8 * MIB, 32 * MIB)  # on one host, a size that fits the cache is fastest
_LINK_REPEATS = 5  # the best counts, and one may be interrupted


class _GroupMemory:
    """A rank's memory, with the figures on which the ranks have last agreed."""

    def __init__(self, own: Memory) -> None:
        self._own = own
        self.least_free = 0
        self.pools = 0  # of all ranks together

    def __getattr__(self, name: str) -> Any:
        return getattr(self._own, name)

    def free(self) -> int:
        return self.least_free

    def pool_size(self) -> int:
        return self.pools


class GroupDevice:
    """A device whose figures are the same on all ranks. A time is the slowest rank's.

    The sampler therefore makes the same number of calls on each rank, which would otherwise hang.
    """

    batch_seconds = 4e-3  # ranks leave a barrier at slightly different times

    def __init__(self, own: Device, control: dist.ProcessGroup, ranks_per_node: int) -> None:
        self.own = own
        self._control = control
        self.ranks_per_node = ranks_per_node
        self.rank = control.rank()
        self.size = control.size()
        self.rank_seconds: list[float] = []  # of the last `time`
        self.reference: ReferenceCollective | None = None  # for the case in hand
        self._start = own.now()
        self._now = 0.0
        self.memory = _GroupMemory(own.memory)
        self.cache_bytes = int(self.least(own.cache_bytes))
        self.refresh()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.own, name)

    def refresh(self) -> None:
        """Agree on the free memory once per case, since ranks query it unequally often."""
        sharing = self.ranks_per_node if self.own.device.type == "cpu" else 1
        self.memory.least_free = int(self.least(self.own.memory.free() // sharing))

    def gathered(self, values: Sequence[float] = ()) -> list[list[float]]:
        """Each rank's values. Every exchange also sets the shared clock, and is a barrier."""
        own = [self.own.now() - self._start, self.own.memory.pool_size(), *values]
        table = torch.zeros(self.size, len(own), dtype=torch.float64, device="cpu")
        table[self.rank] = torch.tensor(own, dtype=torch.float64, device="cpu")
        self._control.allreduce([table]).wait()  # a test may have wrapped `dist.all_reduce`
        rows = table.tolist()
        self._now = max(row[0] for row in rows)
        self.memory.pools = int(sum(row[1] for row in rows))
        return [row[2:] for row in rows]

    def least(self, value: float) -> float:
        return min(row[0] for row in self.gathered([value]))

    def now(self) -> float:
        return self._now

    def synchronize(self) -> None:
        self.own.synchronize()
        self.gathered()

    def time(self, work: Callable[[], object]) -> float:
        self.synchronize()
        self.rank_seconds = [row[0] for row in self.gathered([self.own.time(work)])]
        return max(self.rank_seconds)

    time_undisturbed = time  # waiting for a core is part of a collective

    def queue_timer(self) -> None:
        """There is none: each rank would decide alone when to retry, and they must agree."""

    def throttled(self) -> bool:
        return self.own.device.type != "cpu" and not self.least(not self.own.throttled())

    def probe(self) -> dict[str, float]:
        own = self.own.probe()
        columns = zip(*self.gathered(list(own.values())), strict=True)
        probes = dict(zip(own, map(statistics.mean, columns), strict=True))
        # A round trip measures the cost of waking threads, which dominates small messages.
        of_the_case = self.rank_seconds
        probes["exchange"] = self.time(self.gathered)
        if self.reference:
            probes[self.reference.name] = self.time(self.reference.run)
        self.rank_seconds = of_the_case
        return probes

    def relocate(self, step: int) -> None:
        """Stay put: a rank has several threads, and the scheduler places them better."""

    @functools.cached_property
    def link(self) -> PeakBandwidth:
        """The best rate from the first rank to the last, which is on another node if any is."""
        best = 0.0
        for size in _LINK_SIZES if self.own.device.type == "cpu" else (256 * MIB,):
            buffer = torch.ones(size, dtype=torch.uint8, device=self.own.device)
            send = functools.partial(self._send, buffer)
            best = max(best, size / min(self.time(send) for _ in range(_LINK_REPEATS)))
        return PeakBandwidth(significant(best / 1e9, 4), "measured (point to point)")

    def _send(self, buffer: torch.Tensor) -> None:
        if self.rank == 0:
            dist.send(buffer, self.size - 1)
        elif self.rank == self.size - 1:
            dist.recv(buffer, 0)
