"""One case as a test hands it to the gate, and how many such cases the run compares."""

import collections
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from .. import clock
from ..calls.options import CaseOptions
from ..calls.prepared import Request
from ..records.finding import Criteria, Finding, Verdict
from ..records.measurement import CaseInfo, Measurement
from ..records.origin import Origin
from ..records.peaks import PeakBandwidth, PeakRate
from ..records.result import Result
from ..records.row import Work
from ..records.selection import is_named
from ..verdicts.checks.selection import CHECKS, selected
from .settings import Settings
from .workers.remote import RERUN_MARGIN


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
        if self.settings.is_virtual:  # the predicted time tells what a wait costs
            return self._names("syncs")
        return self._names("syncs") or self._on_accelerator or self.project_uses_gpus

    def _names(self, check: str) -> bool:
        return is_named(check, self.settings.checks, *self.options.checks)

    @property
    def is_timed(self) -> bool:
        checks = (check for check in CHECKS if check.name in self.checks)
        needs_samples = any(check.needs_samples(self.options) for check in checks)
        return needs_samples and not self.settings.target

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
        stated = own.tolerance, settings.tolerance
        criteria = Criteria.resolved(*stated, is_paired=settings.paired, target=settings.target)
        memory = settings.memory_tolerance if own.memory_tolerance is None else own.memory_tolerance
        return replace(
            criteria,
            memory_tolerance_pct=memory,
            min_utilization_pct=own.min_utilization,
            checks=self.checks,
            min_speedup=own.min_speedup,
            fails_on_syncs=self._fails_on_syncs,
            fails_on_comm=self._names("comm") or not settings.is_virtual,
            accepted_factor=self.accepted_factor,
        )

    def result(self, work: Work, verdict: Verdict, reason: str, **fields: Any) -> Result:
        """The result of a case that no check has judged."""
        findings = (Finding("time", verdict, reason),)
        return Result(self.id, self.origin, work, findings, code=self.options.code, **fields)


class CaseCount:
    """A running estimate, because a test shows how many cases it has only as it runs.

    A test of which nothing is known yet is assumed to have as many as the average of the others.
    """

    def __init__(self, tests: Iterable[str]) -> None:
        self._runs = collections.Counter(tests)  # a test runs once for each device
        self._names: dict[str, set[str | None]] = collections.defaultdict(set)
        self._all_runs = self._runs.total()
        self._known_runs = 0
        self._known_cases = 0

    def add(self, test: str, *names: str | None) -> None:
        """Note cases that have a baseline, or that the base has."""
        if test not in self._runs:
            return
        known = self._names[test]
        new = set(names) - known
        if new:
            self._known_runs += 0 if known else self._runs[test]
            self._known_cases += len(new) * self._runs[test]
            known |= new

    @property
    def total(self) -> int:
        return round(self._all_runs * max(self._known_cases, 1) / max(self._known_runs, 1))
