"""What measuring a case yields."""

import collections
import functools
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

import numpy as np

from ..units import significant
from .breakdown import Breakdown
from .counts import Counts
from .dtypes import respelt
from .fingerprint import Facts, Fingerprint
from .kernels import Kernel
from .memory import MemoryUse
from .metrics import Metrics, Observations, median_of
from .packing import PackedReadings
from .peaks import PeakBandwidth
from .prediction import Lanes, Prediction
from .readings import Reading
from .row import Work

M = TypeVar("M")

CacheMode = Literal["cold", "warm"]
_CONTAMINATED = 1.3  # noise alone keeps the median closer to the lower quartile


@dataclass(frozen=True, slots=True)
class CallSummary:
    """What one call does in all, by torch's profiler or by its trace."""

    operators: dict[str, int]
    allocated_bytes: int
    peak_bytes: int
    choices: dict[str, str] | None = None  # each autotuned kernel's configuration
    timeline_mib: tuple[float, ...] | None = None  # on a virtual GPU: its memory over the call
    lanes: Lanes | None = None  # on a virtual GPU: its predicted timeline


@dataclass(frozen=True)
class Signature:
    """What must be equal for two measurements to be compared."""

    operator: str  # empty for a plain callable, which may be replaced by another
    shapes: str
    dtypes: str
    cache: CacheMode

    def __post_init__(self) -> None:
        """Normalize the spelling, which may differ in a file that was edited by hand."""
        dtypes = " ".join(map(respelt, self.dtypes.split()))
        object.__setattr__(self, "operator", sys.intern(self.operator.lower()))
        object.__setattr__(self, "dtypes", sys.intern(dtypes))

    def difference(self, before: "Signature") -> str:
        labels = {"shapes": "input shapes", "dtypes": "input dtypes", "cache": "cache mode"}
        changes = []
        for name, new in vars(self).items():
            old = getattr(before, name)
            if old != new:
                label = labels.get(name, name)
                changes.append(f"{label} changed from {old or 'none'} to {new or 'none'}")
        return "; ".join(changes)


@dataclass(frozen=True)
class CaseInfo:
    """What is known about a case before its first sample."""

    work: Work
    signature: Signature
    software: dict[str, str]
    probe_versions: tuple[str, ...]  # the keys of `software` on which the probes' speed depends
    first_call_seconds: float
    call_seconds: float  # a rough figure from the warm-up
    batch_calls: int
    trace: CallSummary | None = None
    notes: tuple[str, ...] = ()
    link: PeakBandwidth | None = None  # between the ranks, as they measured it
    observations: Observations = field(default_factory=Observations)
    compute_dtype: str = ""  # in which most of its FLOPs are done
    whole_step: bool = False  # it is a model or a step of training, and not a kernel
    only_views: bool = False  # it moves none of the bytes that were counted
    units: dict[str, int] = field(default_factory=dict)  # the tokens or samples of one call
    cache_is_stated: bool = False  # by the test, and not inferred from what the code holds
    counts: Counts | None = None
    held_bytes: int = 0  # in the tensors that it can reach before the call
    memory: MemoryUse | None = None
    predicted: Prediction | None = None
    peak_gbps: float | None = None  # on a GPU target: of its memory, or for ranks of its links
    kernels: tuple[Kernel, ...] = ()
    profiler_lingers: bool = False  # so no process that samples may take its breakdown
    fingerprint: Fingerprint | None = None
    doubt: str = ""  # why its work can't be judged by what was seen of it

    @property
    def total_memory_bytes(self) -> int:
        """Its peak, with what was allocated before the call."""
        before = self.held_bytes
        if self.memory and self.memory.capacity_bytes:
            before = self.memory.before_bytes
        return before + (self.trace.peak_bytes if self.trace else 0)

    @property
    def judged_us(self) -> float:
        """On a target: its predicted time, or without one its cost."""
        if self.predicted:
            return self.predicted.time_us
        return self.counts.cost_us if self.counts else 0

    @property
    def code_facts(self) -> Facts:
        return self.fingerprint.code if self.fingerprint else ()


@dataclass(frozen=True)
class Measurement:
    """All the samples of one case, by process, with what is known about the case."""

    description: CaseInfo
    readings: PackedReadings  # none if no check judges the time
    details: dict[str, Any] = field(default_factory=dict)  # particular to the kind of case
    further: tuple[Observations, ...] = ()  # from the processes after the first
    breakdown: Breakdown = ()  # taken only for a failure or an update
    further_breakdowns: tuple[Breakdown, ...] = ()  # from other processes, which must agree

    @property
    def breakdowns(self) -> tuple[Breakdown, ...]:
        return (self.breakdown, *self.further_breakdowns) if self.breakdown else ()

    @property
    def is_timed(self) -> bool:
        return bool(self.readings)

    @property
    def processes(self) -> int:
        return len(self.readings) or 1 + len(self.further)

    @property
    def observations(self) -> tuple[Observations, ...]:
        return self.description.observations, *self.further

    def metrics(self, pick: Callable[[Metrics], M | None]) -> list[M]:
        """One check's, from each process that has taken them."""
        picked = (pick(seen.metrics) for seen in self.observations)
        return [own for own in picked if own is not None]

    @property
    def obstacles(self) -> dict[str, str]:
        """Why a check has no metrics, where that is known."""
        return {check: why for seen in self.observations for check, why in seen.obstacles.items()}

    def with_observations(self, observations: Observations) -> "Measurement":
        return replace(self, further=(*self.further, observations)) if observations else self

    def with_process(self, reading: Reading, observations: Observations) -> "Measurement":
        if not self.is_timed:
            return replace(self, further=(*self.further, observations))
        readings = PackedReadings([*self.readings, reading])
        return replace(self, readings=readings).with_observations(observations)

    def steady_beside(self, other: CaseInfo) -> "Measurement":
        """Without those facts of its fingerprint that are different in another process."""
        own = self.description.fingerprint
        if not (own and other.fingerprint):
            return self
        steady = own.confirmed_by(other.fingerprint)
        return replace(self, description=replace(self.description, fingerprint=steady))

    @property
    def metrics_to_store(self) -> Metrics:
        """The medians over its processes. A speed-up is held to its floor, and isn't stored."""
        by_check = collections.defaultdict(list)
        for seen in self.observations:
            for check, own in replace(seen.metrics, speedup=None).by_check.items():
                by_check[check].append(own)
        return Metrics(**{check: median_of(own) for check, own in by_check.items()})

    @property
    def speedup(self) -> float | None:
        ratios = [own.ratio for own in self.metrics(lambda each: each.speedup)]
        return significant(statistics.median(ratios), 4) if ratios else None

    @property
    def varying_checks(self) -> tuple[str, ...]:
        """Those for which each confirming run looks again."""
        return self.description.observations.varying

    @property
    def drift(self) -> str:
        """Why the samples don't show the call that the user wrote, if they don't."""
        return str(self.details.get("drift", ""))

    @property
    def samples(self) -> tuple[float, ...]:
        return tuple(np.concatenate(self.readings.samples_by_process()).tolist())

    @functools.cached_property
    def seconds(self) -> float:
        return statistics.median(self.samples)

    @property
    def mean_seconds(self) -> float:
        """The typical call's time, with the costs that come once in many calls."""
        ratios = [own.ratio or 1 for own in self.metrics(lambda each: each.mean)]
        return self.seconds_over_a_run(statistics.median_low(ratios or [1]))

    def seconds_over_a_run(self, ratio: float) -> float:
        """Up to half of the samples hold a rare cost already, if its state can't be restored."""
        usual = float(np.quantile(self.samples, 0.25)) if ratio > 1 else self.seconds
        return ratio * (usual if self.seconds > _CONTAMINATED * usual else self.seconds)
