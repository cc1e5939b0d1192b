"""What measuring a case yields."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from .rows import Work

CacheMode = Literal["cold", "warm"]


@dataclass(frozen=True, slots=True)
class Block:
    """Some tens of milliseconds of sampling on one core."""

    samples: tuple[float, ...]  # seconds per call
    probes: dict[str, float]  # seconds per probe, timed between the samples
    elapsed: float  # the seconds that all this took
    serial: float | None = None  # for a pipeline: seconds with its steps run in series

    def __post_init__(self) -> None:
        times = (*self.samples, *self.probes.values())
        if not (self.samples and min(times) > 0 and sum(times) < 1e12):
            raise ValueError("a block needs samples, and its times must be above zero and finite")

    @property
    def seconds(self) -> float:
        return trimmed_mean(self.samples)


def trimmed_mean(times: Sequence[float]) -> float:
    """The geometric mean, without the slowest fifth.

    A median won't do: on a machine that flips between two speeds, the case's median and the
    probes' may land on different sides.
    """
    kept = sorted(times)[: len(times) - round(len(times) / 5)]
    return math.exp(sum(map(math.log, kept)) / len(kept))


Reading = tuple[Block, ...]  # all from one process


def speedup_of(readings: Sequence[Reading]) -> float | None:
    """How many times faster a pipeline is overlapped than in series."""
    ratios = [block.serial / block.seconds for r in readings for block in r if block.serial]
    return statistics.median(ratios) if ratios else None


@dataclass(frozen=True)
class Trace:
    """What one call does, as torch's profiler sees it."""

    operators: dict[str, int]
    allocated_bytes: int
    peak_bytes: int


@dataclass(frozen=True)
class Signature:
    """What must be equal for two measurements to be compared."""

    operator: str  # empty for a plain callable, which may be replaced by another
    shapes: str
    dtypes: str
    cache: CacheMode

    def difference(self, before: "Signature") -> str:
        labels = {"shapes": "input shapes", "dtypes": "input dtypes", "cache": "cache mode"}
        return "; ".join(
            f"{labels.get(name, name)} changed from {old or 'none'} to {new or 'none'}"
            for name, new in vars(self).items()
            if (old := getattr(before, name)) != new
        )


@dataclass(frozen=True)
class Limit:
    """The bandwidth that counts as 100% utilization."""

    gbps: float
    source: str

    def __post_init__(self) -> None:
        require_positive(gbps=self.gbps)


@dataclass(frozen=True)
class Description:
    """All that is known of a case before its first sample."""

    work: Work
    signature: Signature
    software: dict[str, str]
    probe_versions: tuple[str, ...]  # the keys of `software` on which the probes' speed depends
    first_call_seconds: float
    call_seconds: float  # a rough figure from the warm-up
    batch_calls: int
    trace: Trace | None = None
    notes: tuple[str, ...] = ()
    link: Limit | None = None  # between the ranks, as they measured it


@dataclass(frozen=True)
class Measurement:
    description: Description
    readings: tuple[Reading, ...]
    details: dict[str, Any] = field(default_factory=dict)  # particular to the kind of case

    def __post_init__(self) -> None:
        layouts = {frozenset(block.probes) for reading in self.readings for block in reading}
        if len(layouts) != 1 or not all(self.readings):
            raise ValueError("it needs readings, each of blocks that have the same probes")

    @property
    def samples(self) -> tuple[float, ...]:
        return tuple(s for reading in self.readings for block in reading for s in block.samples)

    @property
    def seconds(self) -> float:
        return statistics.median(self.samples)


def require_positive(**values: float) -> None:
    for name, value in values.items():
        if not 0 < value < math.inf:
            raise ValueError(f"{name} must be above zero and finite, not {value}")
