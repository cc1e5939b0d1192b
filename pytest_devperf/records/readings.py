"""Samples, in blocks, by process."""

import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Block:
    """Some tens of milliseconds of sampling on one core."""

    samples: tuple[float, ...]  # seconds per call
    probes: dict[str, float]  # seconds per probe, timed between the samples
    elapsed: float  # the seconds that all this took
    serial: float | None = None  # for a pipeline: seconds with its steps run in series

    @property
    def seconds(self) -> float:
        return trimmed_mean(self.samples)


def trimmed_mean(times: Sequence[float]) -> float:
    """The geometric mean, without the slowest fifth.

    A median is unsuitable: on a machine that flips between two speeds, the case's median could
    come from one speed and the probes' from the other.
    """
    kept = sorted(times)[: kept_by_trimming(len(times))]
    return math.exp(sum(map(math.log, kept)) / len(kept))


def kept_by_trimming(count: int) -> int:
    return count - round(count / 5)


Reading = tuple[Block, ...]  # all from one process


def speedup_of(readings: Iterable[Reading]) -> float | None:
    """How many times faster a pipeline is overlapped than in series."""
    ratios = [block.serial / block.seconds for r in readings for block in r if block.serial]
    return statistics.median(ratios) if ratios else None
