"""The outcome of one case."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from .baseline import Baseline
from .confirmation import Confirmation
from .finding import UNJUDGED, VERDICTS, Criteria, Excuse, Finding, Verdict
from .kernels import Kernel
from .measurement import Measurement
from .origin import Origin
from .packing import PackedReadings
from .peaks import PeakBandwidth, PeakRate, require_positive
from .performance import Performance
from .readings import Reading
from .row import Work, error_row, measured_row

# How near each check's failure is to a cause. The others show effects.
_NEARNESS = {check: n for n, check in enumerate(("kernel", "compile", "syncs", "comm", "work"))}
_ACCEPTABLE = "regressed", "inconclusive"


@dataclass(frozen=True)
class Result(Performance):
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
    row_error: str | None = None
    code: str = ""  # identifies the callable and the test's parameters
    recordable: bool = False  # fit to become a baseline
    recorded: bool = False  # an update has written it to the baselines
    not_recorded: str = ""  # why an update that should have written it did not
    compute_limit: PeakRate | None = None
    ran_before: bool = False  # of a case that wasn't measured: it has a baseline or a base
    excuse: Excuse | None = None
    faulty_kernel: Kernel | None = None  # whose launch has ended the test
    confirmation: Confirmation | None = None  # against a stored baseline

    def __post_init__(self) -> None:
        if not self.findings:
            raise ValueError("a case needs at least one finding")
        require_positive(time_ratio=self._figure("time", "time_ratio") or 1)

    @property
    def verdict(self) -> Verdict:
        return min((finding.verdict for finding in self.findings), key=VERDICTS.index)

    @property
    def reason(self) -> str:
        """The worst finding's, followed by those of any others that fail."""
        worst = min(self.findings, key=lambda f: VERDICTS.index(f.verdict))
        # A case stops at its first certain failure, but a reader wants to hear of a slow time too.
        open_ = [f for f in self.findings if f.verdict == "inconclusive" and not f.settled]
        shown = [*self.failures, *open_[:1]] if self.failures else [worst]
        parts = (part for each in shown for part in each.reason.split("; "))
        return "; ".join(dict.fromkeys(parts))  # two findings may name one cause

    @property
    def lacks_a_verdict(self) -> bool:
        """Whether it fails for not having been judged."""
        return self.verdict in UNJUDGED and not (self.excuse or self.recorded or self.accepted)

    @property
    def needed_factor(self) -> float | None:
        """The least that would accept it. There is none for a floor, a fault or an error."""
        if self.verdict not in _ACCEPTABLE:
            return None
        factors = [f.factor for f in self.findings if f.verdict in _ACCEPTABLE]
        return max(filter(None, factors)) if all(factors) else None

    @property
    def accepted(self) -> bool:
        """Whether a paired run lets it be as much worse as it is."""
        allowed = self.criteria.accepted_factor if self.criteria else None
        return bool(allowed and self.needed_factor and self.needed_factor <= allowed)

    @property
    def took_turns(self) -> bool:
        """With the base of a paired run, or with its baseline's old code."""
        return bool(self.other_side or (self.confirmation and self.confirmation.new_turns))

    @property
    def was_reached(self) -> bool:
        """False if its test ended, or was skipped, before it said what the case is."""
        return bool(self.work.operator)

    @property
    def failures(self) -> list[Finding]:
        """The failed checks. Those that name a cause come before the time, which is the effect."""
        failed = [f for f in self.findings if f.verdict == self.verdict == "regressed"]
        return sorted(failed, key=lambda finding: _NEARNESS.get(finding.check, len(_NEARNESS)))

    @property
    def kernels(self) -> tuple[Kernel, ...]:
        if self.faulty_kernel:
            return (self.faulty_kernel,)
        return self.measurement.description.kernels if self.measurement else ()

    @property
    def tolerance_pct(self) -> float | None:
        return self.criteria.tolerance_pct if self.criteria else None

    @property
    def operator(self) -> str:
        return self.work.operator

    @property
    def row(self) -> dict[str, Any]:
        """The ByteMLPerf row."""
        if self.timed and self.limit:
            return measured_row(self.work, self.timed.mean_seconds, self.limit.gbps)
        if self.measurement:
            return error_row(self.work, "not timed")
        return error_row(self.work, self.row_error or self.reason)

    def with_readings(self, readings: Iterable[Reading]) -> "Result":
        assert self.measurement
        measurement = replace(self.measurement, readings=PackedReadings(readings))
        return replace(self, measurement=measurement)
