"""The outcome of one case, and of a run."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, get_args

from .baseline import Baseline
from .measurement import Measurement, PeakBandwidth
from .row import Work, error_row, measured_row

# Worst first.
Verdict = Literal["error", "regressed", "inconclusive", "new", "improved", "pass", "skipped"]
VERDICTS: tuple[Verdict, ...] = get_args(Verdict)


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
    id: str
    origin: Origin
    work: Work
    verdict: Verdict
    reason: str
    change_pct: float | None = None  # in utilization; negative is slower
    detectable_pct: float | None = None  # the smallest drop that this run would have failed
    tolerance_pct: float | None = None
    notes: tuple[str, ...] = ()
    measurement: Measurement | None = None
    limit: PeakBandwidth | None = None
    baseline: Baseline | None = None
    other_side: Measurement | None = None  # the base, in a paired run
    row_error: str | None = None
    recordable: bool = False  # fit to become a baseline
    outgrown: bool = False  # its memory or overlap no longer fits its baseline
    recorded: bool = False

    def __post_init__(self) -> None:
        if not 0 <= (self.tolerance_pct or 0) < 100:
            raise ValueError(
                f"tolerance_pct must be from 0 and below 100, not {self.tolerance_pct}"
            )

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
            return measured_row(self.work, self.measurement.seconds, self.limit.gbps)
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

    def utilizations(self) -> tuple[float | None, float | None]:
        """Now and in the baseline, both by this run's limit and byte count."""
        if not (self.limit and self.work.total_bytes and self.measurement):
            return None, None
        now = self.work.utilization(self.measurement.seconds, self.limit.gbps)
        if not self.baseline:
            return now, None
        return now, self.work.utilization(self.baseline.seconds, self.limit.gbps)


@dataclass(frozen=True)
class Run:
    started: str  # ISO 8601, with the time zone
    environment: dict[str, Any]
    results: tuple[Result, ...]
    gone: tuple[str, ...] = ()  # cases that have a baseline, and no test any more
    updated: bool = False  # every result that was fit for it has been offered to the store
    pruned: bool = False
    interrupted: bool = False
    notes: tuple[str, ...] = ()
    # The options that a command must repeat to meet the same baselines.
    arguments: tuple[str, ...] = ()
    selection: tuple[str, ...] = ()  # the arguments that selected this run's tests

    def __post_init__(self) -> None:
        if datetime.fromisoformat(self.started).tzinfo is None:
            raise ValueError("started needs its time zone")

    def worst_first(self) -> list[Result]:
        return sorted(self.results, key=lambda r: (VERDICTS.index(r.verdict), r.change_pct or 0))

    def counts(self) -> dict[Verdict, int]:
        verdicts = [result.verdict for result in self.results]
        return {verdict: verdicts.count(verdict) for verdict in VERDICTS if verdict in verdicts}
