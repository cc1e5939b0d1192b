"""Evidence from measuring a case against its stored baseline, or against nothing."""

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
from ..stats import parameters as params
from ..stats.decision import DecisionRule
from ..stats.stopping import sampling_seconds
from ..stats.stored import stored_estimates
from .case_run import CaseRun
from .cold_start import with_first_call
from .fresh import FreshProcesses, Visit
from .locating import with_breakdown
from .sampling import Sampling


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
        run = self._run
        stored = self._stored
        if stored is None:
            return Request(call_limit=run.max_time, checks=run.checks)
        # A case that has become too slow for its budget has regressed, and must not be skipped.
        limit = None if stored.seconds <= run.max_time else run.max_time
        return Request(
            call_limit=limit,
            checks=run.checks,
            expected=stored.checks or {},
            cache=stored.inferred_cache,
        )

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
        if baseline and not run.settings.accepts_drops:
            # Another --devperf-peak changes the row, but no verdict until an update stores it.
            limit = run.settings.given_limit(description.work.medium) or baseline.limit
            if limit != baseline.limit:
                criteria = replace(criteria, floor_limit_gbps=baseline.limit.gbps)
        else:
            limit = run.limit(description)
        reading = self._sample(case, description, baseline, [])
        measurement = Measurement(description, PackedReadings([reading]), case.details())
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
        done = list(so_far.readings)
        reading = self._sample(case, so_far.description, self.evidence.baseline, done)
        self._update(so_far.with_process(reading, case.description.observations))

    def add_first_call(self) -> None:
        self._update(with_first_call(self.evidence.measurement, self._head, self._run.origin))

    def locate(self, case: PreparedCase) -> None:
        measurement = with_breakdown(self.evidence.measurement, case)
        self.evidence = replace(self.evidence, measurement=measurement)

    def _update(self, measurement: Measurement) -> None:
        baseline = self.evidence.baseline
        estimate = stored_estimates([(baseline, measurement)])[0] if baseline else None
        self.evidence = replace(self.evidence, measurement=measurement, estimate=estimate)

    def _sample(
        self, case: PreparedCase, first: CaseInfo, baseline: Baseline | None, done: list[Reading]
    ) -> Reading:
        run = self._run
        sampling = Sampling(case, run.max_time)
        for_baseline = baseline is None or run.settings.accepts_drops
        sampling.take(params.BASELINE_BLOCKS if for_baseline else params.FIRST_LOOK)
        rule = DecisionRule(run.criteria.tolerance_pct, self._cases)
        while baseline and not sampling.exhausted:
            so_far = Measurement(first, PackedReadings([*done, sampling.reading]))
            [estimate] = stored_estimates([(baseline, so_far)])
            if sampling.spent >= sampling_seconds(rule, estimate, run.max_time):
                break
            sampling.take(max(3, len(sampling.reading) // 4))  # so that looks cost little time
        return sampling.reading
