"""Evidence from measuring a case against its stored baseline, or against nothing."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace

from ..calls.prepared import PreparedCase, Request
from ..checks import CHECKS
from ..checks.evidence import Evidence
from ..records.baseline import Baseline
from ..records.measurement import CaseInfo, Measurement
from ..records.origin import Origin
from ..records.packing import PackedReadings
from ..records.readings import Reading
from ..stats.decision import DecisionRule
from ..stats.stored import estimates_of
from .case_run import CaseRun
from .cold_start import with_first_call
from .fresh import FreshProcesses, Visit
from .locating import with_breakdown
from .sampling import take_reading


class StoredSource:
    """Takes one reading from each process, and compares them all with the entry."""

    evidence: Evidence

    def __init__(
        self,
        run: CaseRun,
        head: FreshProcesses,
        cases: int,
        entries: Mapping[str, Baseline],
        absence: Callable[[Origin], str],
    ) -> None:
        """`entries` are those of the case's device class, and `absence` says why it has none."""
        self._run = run
        self._head = head
        self._cases = cases
        self._absence = absence
        self._stored = entries.get(run.origin.key)

    @property
    def ran_before(self) -> bool:
        return self._stored is not None

    @property
    def request(self) -> Request:
        request = self._run.request
        stored = self._stored
        if stored is None or self._run.settings.update:
            request = replace(request, long_look=True)  # it may become a baseline
        if stored is None:
            return request
        if not stored.is_timed or stored.seconds <= self._run.max_time:
            # A case that has become too slow for its budget has regressed, and must not be skipped.
            request = replace(request, call_limit=None)
        return replace(request, expected=stored.checks or {}, cache=stored.inferred_cache)

    @property
    def further_request(self) -> Request:
        request = Request.further(self.evidence.measurement)
        retried = (c.name for c in CHECKS if c.takes_retries and c.name in self._run.checks)
        return replace(request, checks=tuple({*request.checks, *retried}))

    def begin(self, case: PreparedCase) -> None:
        run = self._run
        description = case.description
        baseline = self._stored
        absence = baseline.mismatch(description) if baseline else self._absence(run.origin)
        if absence:
            baseline = None
        criteria = run.criteria
        if not run.is_timed:
            limit = None
        elif baseline and baseline.limit and not run.settings.accepts_drops:
            # Another --devperf-peak changes the row, but no verdict until an update stores it.
            limit = run.settings.given_limit(description.work.medium) or baseline.limit
            if limit != baseline.limit:
                criteria = replace(criteria, floor_limit_gbps=baseline.limit.gbps)
        else:
            limit = run.limit(description)
        passes = functools.partial(self._clearly_passes, baseline, description)
        readings = [take_reading(case, run.max_time, passes)] if run.is_timed else []
        measurement = Measurement(description, PackedReadings(readings), case.details())
        self.evidence = Evidence(
            measurement,
            limit,
            criteria,
            self._cases,
            baseline,
            absence=absence,
            can_confirm=not run.origin.only_here,
        )
        self._update(measurement)

    def begin_again(self, case: PreparedCase, visit: Visit) -> None:
        self.begin(case)

    def add_process(self, case: PreparedCase, visit: Visit) -> None:
        so_far = self.evidence.measurement
        reading = take_reading(case, self._run.max_time) if so_far.is_timed else ()
        self._update(so_far.with_process(reading, case.description.observations))

    def add_first_call(self) -> None:
        self._update(with_first_call(self.evidence.measurement, self._head, self._run.origin))

    def locate(self, case: PreparedCase, visit: Visit | None = None) -> None:
        measurement = with_breakdown(self.evidence.measurement, case)
        self.evidence = replace(self.evidence, measurement=measurement)

    def _clearly_passes(self, baseline: Baseline | None, case: CaseInfo, first: Reading) -> bool:
        [estimate] = estimates_of([(baseline, Measurement(case, PackedReadings([first])))])
        if not estimate or self._run.settings.update:
            return False
        rule = DecisionRule(self._run.criteria.tolerance_pct, self._cases)
        return rule.is_settled(estimate) and estimate.high < rule.threshold / 2

    def _update(self, measurement: Measurement) -> None:
        [estimate] = estimates_of([(self.evidence.baseline, measurement)])
        self.evidence = replace(self.evidence, measurement=measurement, estimate=estimate)
