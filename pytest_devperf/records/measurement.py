"""What measuring a case yields."""

import functools
import statistics
import sys
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from .dtypes import respelt
from .packing import PackedReadings
from .row import Work

CacheMode = Literal["cold", "warm"]
# This key of `software` has the version of our way of measuring. Version 1 didn't write it.
METHOD = "devperf method"


@dataclass(frozen=True, slots=True)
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

    def __post_init__(self) -> None:
        """Normalize the spelling, which may differ in a file that was edited by hand."""
        dtypes = " ".join(map(respelt, self.dtypes.split()))
        object.__setattr__(self, "operator", sys.intern(self.operator.lower()))
        object.__setattr__(self, "dtypes", sys.intern(dtypes))

    def difference(self, before: "Signature") -> str:
        labels = {"shapes": "input shapes", "dtypes": "input dtypes", "cache": "cache mode"}
        return "; ".join(
            f"{labels.get(name, name)} changed from {old or 'none'} to {new or 'none'}"
            for name, new in vars(self).items()
            if (old := getattr(before, name)) != new
        )


@dataclass(frozen=True, slots=True)
class PeakBandwidth:
    """The bandwidth that counts as 100% utilization."""

    gbps: float
    source: str

    def __post_init__(self) -> None:
        require_positive(gbps=self.gbps)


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
    trace: Trace | None = None
    notes: tuple[str, ...] = ()
    link: PeakBandwidth | None = None  # between the ranks, as they measured it
    retimed: str = ""  # how version 1 of the method timed this call wrongly, if it did


@dataclass(frozen=True)
class Measurement:
    """All the samples of one case, by process, with what is known about the case."""

    description: CaseInfo
    readings: PackedReadings
    details: dict[str, Any] = field(default_factory=dict)  # particular to the kind of case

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


def require_positive(**values: float) -> None:
    for name, value in values.items():
        if not 1e-9 <= value <= 1e15:  # beyond these, their products and squares would overflow
            raise ValueError(f"{name} must be above zero, from 1e-9 to 1e15, not {value}")
