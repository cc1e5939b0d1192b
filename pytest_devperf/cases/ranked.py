"""What measuring on ranks adds to a case: its link, each rank's time, and a straggler."""

import contextlib
import dataclasses
import statistics
from collections.abc import Iterator
from typing import Any

from ..calls.prepared import PreparedCase, Request
from ..counting.arithmetic import may_have_flops
from ..devices import host
from ..devices.ranks.group_device import GroupDevice
from ..devices.ranks.probe import reference_like
from ..records.breakdown import Breakdown
from ..records.readings import Block
from ..stats import parameters as params
from ..timing.engine import TimedCase
from ..timing.profiles.profiler import profile_call, seconds_before_communicating
from ..units import format_seconds, significant
from .case import Case, WrappedCase

_STRAGGLING = 0.25  # of the case's time
_LEAST_LAG = 200e-6  # ranks that share a machine start this far apart anyway


class RankedCase(WrappedCase):
    """A case as one rank of a group runs it."""

    def __init__(self, case: Case, group: GroupDevice, measure_link: bool) -> None:
        self._case = case
        self._group = group
        self._measure_link = measure_link

    @contextlib.contextmanager
    def prepared(self, request: Request) -> Iterator[PreparedCase]:
        self._group.refresh()
        self._group.reference = None
        size = int(self._group.least(self._case.work.total_bytes))
        with self._case.prepared(request) as prepared:
            if not (request.timed and isinstance(prepared, TimedCase)):
                yield prepared
                return
            if self._group.own.device.type == "cpu":
                self._add_reference(prepared, size)
            link = self._group.link if request.thorough and self._measure_link else None
            prepared.description = dataclasses.replace(prepared.description, link=link)
            yield _PreparedOnRanks(prepared, self._group)

    def _add_reference(self, prepared: TimedCase, size: int) -> None:
        """Unless the case computes too, and so follows the host's probes."""
        group = self._group
        called = profile_call(prepared.one_call(), group.own).all_operators
        if group.least(not may_have_flops(called)):
            group.reference = reference_like(called, size, group.size, group.least)


class _PreparedOnRanks:
    def __init__(self, local: TimedCase, group: GroupDevice) -> None:
        self._local = local
        self._group = group
        self.description = local.description
        self._batches: list[list[float]] = []

    def block(self) -> Block:
        block = self._local.block()
        self._batches.append(self._group.rank_seconds)
        return block

    def turn(self, core: int, batches: int) -> float:
        seconds = self._local.turn(core, batches)
        self._batches.append(self._group.rank_seconds)
        return seconds

    def breakdown(self) -> Breakdown:
        return self._local.breakdown()

    def save_profile(self, path: str) -> None:
        rank = self._group.rank
        own = f".rank{rank}.trace.json" if rank else ".trace.json"
        self._local.save_profile(path.replace(".trace.json", own))

    def details(self) -> dict[str, Any]:
        group = self._group
        calls = self.description.batch_calls
        times = [statistics.median(rank) / calls for rank in zip(*self._batches, strict=True)]
        straggler, lag = self._straggler(times)
        cores = int(group.least(host.core_budget()))
        crowded = group.own.device.type == "cpu" and group.ranks_per_node > cores
        notes = []
        if crowded:
            notes.append(f"oversubscribed: {group.ranks_per_node} ranks share {cores} cores")
        if straggler is not None:
            notes.append(f"rank {straggler} is a straggler, by {format_seconds(lag)} a call")
        ranks: dict[str, Any] = {"seconds": list(map(significant, times)), "straggler": straggler}
        ranks |= {"oversubscribed": crowded, "backend": group.own.collective_backend}
        own = self._local.details()
        return own | {"ranks": ranks, "notes": [*own.get("notes", ()), *notes]}

    def _straggler(self, times: list[float]) -> tuple[int | None, float]:
        """The late rank and its lag. All ranks end together, so arrival times are compared."""
        arrivals = []
        for _ in range(3 if max(times) < 0.1 else 1):
            work = self._local.one_call()
            arrivals.append(seconds_before_communicating(work, self._group.synchronize))
        arrived = [row[0] for row in self._group.gathered([min(arrivals)])]
        least = max(_STRAGGLING * max(times), _LEAST_LAG)
        late = _latest(arrived)
        if late[1] > least:
            return late
        # Any rank may end last once, so that counts only if it does every time.
        calls = self.description.batch_calls
        ends = list(map(_latest, self._batches))
        lag = min(lag for _, lag in ends) / calls
        if len(ends) >= params.BLOCKS and len({rank for rank, _ in ends}) == 1 and lag > least:
            return ends[0][0], lag
        return None, 0


def _latest(by_rank: list[float]) -> tuple[int, float]:
    """The last rank, and how far it is behind the one before."""
    *_, second, last = sorted(by_rank)
    return by_rank.index(last), last - second
