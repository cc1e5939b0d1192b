"""What is stored about a case."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from .breakdown import Shares
from .codec import lower_keys
from .fingerprint import Fingerprint
from .measurement import CacheMode, CallSummary, CaseInfo, Signature
from .metrics import Metrics
from .peaks import PeakBandwidth, PeakRate, require_positive


@dataclass(frozen=True, slots=True)
class Probe:
    """How a case follows one probe: its part of the fitted probe model."""

    microseconds: float  # its time while the baseline was measured
    weight: float  # the case slows by this power of the probe's slowdown
    precision: tuple[float, ...]  # its row of the Cholesky factor of the weights' precision

    def __post_init__(self) -> None:
        require_positive(microseconds=self.microseconds, precision=(0, *self.precision)[-1])
        if abs(self.weight) > 100 or max(map(abs, self.precision)) > 1e9:
            raise ValueError("a weight or its precision is out of range")


@dataclass(frozen=True, slots=True, kw_only=True)
class Baseline:
    """One entry of a baselines file. The field names are the keys in that file.

    A case whose time no check judges has no latency, limit, spread or probes.
    """

    signature: Signature
    latency_us: float | None = None
    utilization_pct: float | None = None  # for people who read the file
    limit: PeakBandwidth | None = None
    compute_limit: PeakRate | None = None
    processes: int
    spread_pct: float | None = None  # between processes, once corrected
    probes: dict[str, Probe] = field(default_factory=dict)
    software: dict[str, str]
    trace: CallSummary | None = None
    speedup: float | None = None  # of a pipeline over its steps in series
    checks: Metrics | None = None  # the metrics of the checks beside `time`
    shares: Shares | None = None  # where its time went
    cache_is_stated: bool | None = None  # the test asked for a warm cache
    fingerprint: Fingerprint | None = None  # of the code that its time stands for
    revision: int | None = field(default=None, compare=False)  # tells a merge which is newer

    def __post_init__(self) -> None:
        require_positive(processes=self.processes)
        timing = {"latency_us": self.latency_us, "limit": self.limit, "spread_pct": self.spread_pct}
        missing = [name for name, value in timing.items() if value is None]
        if not missing:
            require_positive(latency_us=self.latency_us or 0, spread_pct=self.spread_pct or 0)
        elif len(missing) < len(timing):
            raise ValueError(f"the key {missing[0]!r} is missing")
        object.__setattr__(self, "probes", lower_keys(self.probes))
        object.__setattr__(self, "software", lower_keys(self.software))
        lengths = sorted(len(probe.precision) for probe in self.probes.values())
        if lengths != list(range(1, len(lengths) + 1)):
            raise ValueError("the probes' precision rows don't form a triangle")

    @property
    def metrics(self) -> Metrics:
        return self.checks or Metrics()

    @property
    def is_timed(self) -> bool:
        return self.latency_us is not None

    @property
    def seconds(self) -> float:
        assert self.latency_us
        return self.latency_us / 1e6

    @property
    def spread(self) -> float:
        assert self.spread_pct
        return self.spread_pct / 100

    @property
    def inferred_cache(self) -> CacheMode | None:
        """The mode that later runs keep, whatever the code comes to hold."""
        return self.signature.cache if self.is_timed and not self.cache_is_stated else None

    def mismatch(self, description: CaseInfo) -> str:
        """Why this entry can't judge the case, if it can't."""
        before = self.signature
        if not self.is_timed:
            before = replace(before, cache=description.signature.cache)
        change = description.signature.difference(before)
        if change:
            return f"its {change}"
        return ""

    def probes_differ(self, description: CaseInfo) -> bool:
        """Whether the probes themselves may have another speed than when this was recorded."""
        now = description.software
        return any(self.software.get(key) != now.get(key) for key in description.probe_versions)


def version_difference(before: Mapping[str, str], now: Mapping[str, str]) -> str:
    """Of what both have used. A target's case lists Triton only if it launches a kernel."""
    shared = before.keys() & now.keys()
    return software_difference(*({name: each[name] for name in shared} for each in (before, now)))


def software_difference(before: Mapping[str, str], now: Mapping[str, str]) -> str:
    names = sorted(before.keys() | now.keys())
    versions = ((name, before.get(name, "none"), now.get(name, "none")) for name in names)
    return ", ".join(f"{name} {old} -> {new}" for name, old, new in versions if old != new)
