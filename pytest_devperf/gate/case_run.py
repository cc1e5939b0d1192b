"""One case, as a test hands it to the gate."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from .. import clock
from ..calls.options import CaseOptions
from ..calls.prepared import Request
from ..checks import CHECKS
from ..checks.selection import is_named, selected
from ..records.finding import Criteria, Finding, Verdict
from ..records.limits import PeakBandwidth, PeakRate
from ..records.measurement import CaseInfo, Measurement
from ..records.origin import Origin
from ..records.result import Result
from ..records.row import Work
from ..settings import Settings
from ..stats import parameters as params
from ..workers.remote import RERUN_MARGIN


@dataclass(frozen=True)
class CaseRun:
    """A case's identity and options, and the run's settings. It outlives the test."""

    id: str
    origin: Origin
    options: CaseOptions
    settings: Settings
    limit: Callable[[CaseInfo], PeakBandwidth]  # measures it when first asked
    started: float  # when its test began, by the monotonic clock
    compute_limit: Callable[[Measurement, PeakRate | None], PeakRate | None] = lambda *_: None
    project_uses_gpus: bool = False
    winners: dict[str, str] = field(default_factory=dict)  # see `Request`
    accepted_factor: float | None = None

    def rerun_seconds(self) -> float:
        """How long another process may need to get as far as the test is now."""
        return RERUN_MARGIN * (clock.now() - self.started)

    @property
    def max_time(self) -> float:
        return self.options.max_time or self.settings.max_time

    @property
    def checks(self) -> tuple[str, ...]:
        selections = self.settings.checks, *self.options.checks
        on_target = bool(self.settings.target)
        return selected(*selections, on_accelerator=self._on_accelerator, on_target=on_target)

    @property
    def _on_accelerator(self) -> bool:
        return self.origin.device != "cpu"

    @property
    def _fails_on_syncs(self) -> bool:
        is_asked_for = is_named("syncs", self.settings.checks, *self.options.checks)
        return is_asked_for or self._on_accelerator or self.project_uses_gpus

    @property
    def is_timed(self) -> bool:
        checks = (check for check in CHECKS if check.name in self.checks)
        return any(check.needs_samples(self.options) for check in checks)

    @property
    def request(self) -> Request:
        """For a first process that has nothing to be compared with."""
        return Request(
            timed=self.is_timed,
            call_limit=self.max_time,
            checks=self.checks,
            fingerprint=self.is_timed,
            winners=self.winners,
        )

    @property
    def criteria(self) -> Criteria:
        own = self.options
        settings = self.settings
        is_sharp = settings.paired or settings.target
        usual = params.PAIRED_TOLERANCE_PCT if is_sharp else params.TOLERANCE_PCT
        tolerance = next(v for v in (own.tolerance, settings.tolerance, usual) if v is not None)
        memory = settings.memory_tolerance if own.memory_tolerance is None else own.memory_tolerance
        return Criteria(
            tolerance,
            memory,
            own.min_utilization,
            checks=self.checks,
            min_speedup=own.min_speedup,
            target=settings.target,
            fails_on_syncs=self._fails_on_syncs,
            accepted_factor=self.accepted_factor,
        )

    def result(self, work: Work, verdict: Verdict, reason: str, **fields: Any) -> Result:
        """The result of a case that no check has judged."""
        findings = (Finding("time", verdict, reason),)
        return Result(self.id, self.origin, work, findings, code=self.options.code, **fields)
