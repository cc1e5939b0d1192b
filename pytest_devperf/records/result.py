"""The outcome of one case, and of a run."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any

from .baseline import Baseline
from .checks import FLOORS
from .finding import UNJUDGED, VERDICTS, Criteria, Excuse, Finding, Verdict
from .measurement import Measurement, PeakBandwidth, PeakRate, require_positive
from .packing import PackedReadings
from .readings import Reading
from .roof import Bound, bound_of
from .row import Work, error_row, measured_row


@dataclass(frozen=True)
class Origin:
    """Where a case comes from, and how to run it again."""

    test: str  # independent of the working directory, the device and the workload's file
    name: str | None  # tells one test's cases apart
    device: str
    device_class: str
    backend: str
    device_name: str
    selector: tuple[str, ...] = ()  # pytest arguments that select the test
    ranks: int = 1
    only_here: str = ""  # why no other process may run the test, if none may
    problem: dict[str, Any] | None = None  # an operator that ranks can run without the test

    @property
    def key(self) -> str:
        """The name of the case's baseline."""
        return f"{self.test}::{self.name}" if self.name else self.test


@dataclass(frozen=True)
class Result:
    """The immutable outcome of one case. Its verdict and reason follow from its findings."""

    id: str
    origin: Origin
    work: Work
    findings: tuple[Finding, ...]
    criteria: Criteria | None = None
    notes: tuple[str, ...] = ()
    measurement: Measurement | None = None
    limit: PeakBandwidth | None = None
    baseline: Baseline | None = None
    other_side: Measurement | None = None  # the base, in a paired run
    renamed_from: str = ""  # the key of its baseline, if that is not its own
    row_error: str | None = None
    code: str = ""  # identifies the callable and the test's parameters
    recordable: bool = False  # fit to become a baseline
    outgrown: bool = False  # a check beside the time failed, so an update must replace the entry
    recorded: bool = False  # an update has written it to the baselines
    not_recorded: str = ""  # why an update that should have written it did not
    compute_limit: PeakRate | None = None
    ran_before: bool = False  # of a skipped case: it has a baseline, or it ran at the base
    excuse: Excuse | None = None

    def __post_init__(self) -> None:
        if not self.findings:
            raise ValueError("a case needs at least one finding")
        require_positive(time_ratio=self._time_figure("time_ratio") or 1)

    @property
    def verdict(self) -> Verdict:
        return min((finding.verdict for finding in self.findings), key=VERDICTS.index)

    @property
    def reason(self) -> str:
        """The worst finding's, followed by those of any others that fail."""
        worst = min(self.findings, key=lambda f: VERDICTS.index(f.verdict))
        return "; ".join(finding.reason for finding in self.failures or [worst])

    @property
    def lacks_a_verdict(self) -> bool:
        """Whether it fails for not having been judged."""
        return self.verdict in UNJUDGED and not (self.excuse or self.recorded)

    @property
    def was_reached(self) -> bool:
        """False if its test ended, or was skipped, before it said what the case is."""
        return bool(self.work.operator)

    @property
    def failures(self) -> list[Finding]:
        """The failed checks. Those that name a cause come before the time, which is the effect."""
        failed = [f for f in self.findings if f.verdict == self.verdict == "regressed"]
        return sorted(failed, key=lambda finding: finding.check not in ("compile", "syncs"))

    @property
    def peak_memory_bytes(self) -> int | None:
        """The most that one call holds in tensors, beyond its inputs."""
        if not self.measurement:
            return None
        seen, trace = self.measurement.observations("memory"), self.measurement.description.trace
        traced = trace.peak_bytes if trace else None
        return int(seen[0].figures.get("peak_bytes", 0)) if seen else traced

    @property
    def change_pct(self) -> float | None:
        """The change in utilization. Negative is slower."""
        return self._time_figure("change_pct")

    @property
    def detectable_pct(self) -> float | None:
        """The smallest drop that this run would have failed."""
        return self._time_figure("detectable_pct")

    @property
    def tolerance_pct(self) -> float | None:
        return self.criteria.tolerance_pct if self.criteria else None

    @property
    def baseline_seconds(self) -> float | None:
        """The baseline's time as it was compared: scaled to the machine's state in this run."""
        ratio = self._time_figure("time_ratio")
        return self.measurement.seconds / ratio if self.measurement and ratio else None

    def _time_figure(self, name: str) -> float | None:
        return next((f.figures.get(name) for f in self.findings if f.check == "time"), None)

    @property
    def operator(self) -> str:
        return self.work.operator

    @property
    def samples(self) -> tuple[float, ...]:
        """Seconds per call."""
        return self.measurement.samples if self.measurement else ()

    @property
    def row(self) -> dict[str, Any]:
        """The ByteMLPerf row."""
        if self.measurement and self.limit:
            return measured_row(self.work, self.measurement.mean_seconds, self.limit.gbps)
        return error_row(self.work, self.row_error or self.reason)

    @property
    def bus_utilization_pct(self) -> float | None:
        """Bus bandwidth over the limit, which is the figure that compares across group sizes."""
        utilization, factor = self.utilizations()[0], self.work.bus_factor
        return None if utilization is None or factor is None else utilization * factor

    @property
    def tflops(self) -> float | None:
        if self.measurement and self.work.flops:
            return self.work.flops / self.measurement.seconds / 1e12
        return None

    @property
    def compute_utilization_pct(self) -> float | None:
        tflops, limit = self.tflops, self.compute_limit
        return 100 * tflops / limit.tflops if tflops and limit else None

    @property
    def bound(self) -> Bound | None:
        if not (self.measurement and self.limit):
            return None
        return bound_of(self.measurement.description, self.limit, self.compute_limit)

    @property
    def speedup(self) -> float | None:
        """How many times as fast as its reference it is."""
        return self.measurement.speedup if self.measurement else None

    @property
    def failed_floors(self) -> list[str]:
        """The keywords of the floors that it is below. No update accepts that."""
        return [FLOORS[finding.check] for finding in self.failures if finding.check in FLOORS]

    def with_readings(self, readings: Iterable[Reading]) -> "Result":
        assert self.measurement
        measurement = replace(self.measurement, readings=PackedReadings(readings))
        return replace(self, measurement=measurement)

    def utilizations(self) -> tuple[float | None, float | None]:
        """Now and in the baseline, both by this run's limit and byte count."""
        if not (self.limit and self.work.total_bytes and self.measurement):
            return None, None
        now = self.work.utilization(self.measurement.seconds, self.limit.gbps)
        before = self.baseline_seconds
        return now, before and self.work.utilization(before, self.limit.gbps)


@dataclass(frozen=True)
class Run:
    """The results of one pytest run, with all else that its reports need."""

    started: str  # ISO 8601, with the time zone
    environment: dict[str, Any]
    results: tuple[Result, ...]
    gone: tuple[str, ...] = ()  # cases that have a baseline, and no test any more
    updated: bool = False  # an update of all cases ran to its end, with nothing left out
    pruned: bool = False
    interrupted: bool = False
    notes: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()  # the options that a command must repeat to measure alike
    selection: tuple[str, ...] = ()  # the arguments that selected this run's tests

    def __post_init__(self) -> None:
        if datetime.fromisoformat(self.started).tzinfo is None:
            raise ValueError("started needs its time zone")

    def worst_first(self) -> list[Result]:
        by_change = sorted(self.results, key=lambda r: r.change_pct or 0)
        return sorted(by_change, key=_urgency)

    def counts(self) -> dict[Verdict, int]:
        verdicts = [result.verdict for result in self.results]
        return {verdict: verdicts.count(verdict) for verdict in VERDICTS if verdict in verdicts}


def _urgency(result: Result) -> tuple[bool, int, bool]:
    fails = result.lacks_a_verdict or result.verdict in ("error", "regressed")
    return not fails, VERDICTS.index(result.verdict), not result.not_recorded
