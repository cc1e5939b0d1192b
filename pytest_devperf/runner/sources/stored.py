"""Evidence from measuring a case against its stored baseline, or against nothing."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace

from ...calls.prepared import PreparedCase, Request
from ...records.baseline import Baseline
from ...records.measurement import CaseInfo, Measurement
from ...records.origin import Origin
from ...records.packing import PackedReadings
from ...records.readings import Reading
from ...stats.decision import DecisionRule, is_far_slower
from ...stats.stored import estimates_of
from ...verdicts.checks.selection import CHECKS
from ...verdicts.evidence import Evidence
from ..case_run import CaseRun
from ..confirming_runs import Visit, Workers
from ..measuring import take_reading, with_breakdown, with_first_call
from .old_code import Confirmer, OldCodeFinder


class StoredSource:
    """Takes one reading from each process, and compares them all with the entry.

    On a CPU, the processes after the first also take turns with the old code where they can.
    """

    evidence: Evidence

    def __init__(
        self,
        run: CaseRun,
        head: Workers,
        cases: int,
        entries: Mapping[str, Baseline],
        absence: Callable[[Origin], str],
        repository: OldCodeFinder | None = None,
    ) -> None:
        """`entries` are those of the case's device class, and `absence` says why it has none."""
        self._run = run
        self._head = head
        self._cases = cases
        self._absence = absence
        self._stored = entries.get(run.origin.key)
        self._repository = repository
        self._confirmer: Confirmer | None = None

    @property
    def ran_before(self) -> bool:
        return self._stored is not None

    @property
    def request(self) -> Request:
        request = self._run.request
        stored = self._stored
        known_code = stored.fingerprint.code if stored and stored.fingerprint else ()
        if not known_code or self._run.settings.update:
            request = replace(request, extended_run=True)  # its code is new, or it may be recorded
        if stored is None:
            return request
        if not stored.is_timed or stored.seconds <= self._run.max_time:
            # A case that has become too slow for its budget has regressed, and must not be skipped.
            request = replace(request, call_limit=None)
        expected = stored.metrics
        return replace(
            request, expected=expected, known_code=known_code, cache=stored.inferred_cache
        )

    @property
    def confirming_request(self) -> Request:
        request = Request.further(self.evidence.measurement)
        retried = (c.name for c in CHECKS if c.takes_retries and c.name in self._run.checks)
        request = replace(request, checks=tuple({*request.checks, *retried}))
        if self._run.settings.update:
            request = replace(request, fingerprint=request.timed)
        if self._takes_turns:  # both sides need batches of one size
            return replace(request, batch_calls=self.evidence.measurement.description.batch_calls)
        return request

    @property
    def _takes_turns(self) -> bool:
        confirmation = self.evidence.confirmation
        return bool(confirmation and confirmation.by == "old code")

    @property
    def _is_far_slower(self) -> bool:
        estimate = self.evidence.estimate
        return bool(estimate and is_far_slower(estimate) and not self._run.settings.update)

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
            limit = run.settings.given_peak(description.work.medium) or baseline.limit
            if limit != baseline.limit:
                criteria = replace(criteria, floor_limit_gbps=baseline.limit.gbps)
        else:
            limit = run.limit(description)
        self._confirmer = self._confirmer_of(baseline, description)
        is_enough = functools.partial(self._is_enough, baseline, description)
        readings = [take_reading(case, run.max_time, is_enough)] if run.is_timed else []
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

    def expect_process(self, visit: Visit) -> None:
        if self._confirmer and self._takes_turns:
            self._confirmer.start(visit)
            self._update(self.evidence.measurement)

    def add_process(self, case: PreparedCase, visit: Visit) -> None:
        if self._confirmer and self._takes_turns:
            self._confirmer.take_turns(case, visit, self.confirming_request)
            self._update(self.evidence.measurement)
        so_far = self.evidence.measurement.steady_beside(case.description)
        reading: Reading = ()
        if so_far.is_timed:
            is_plain = self._takes_turns or self._is_far_slower
            reading = take_reading(case, self._run.max_time, lambda half: is_plain)
        self._update(so_far.with_process(reading, case.description.observations))

    def end(self, why: str) -> None:
        if self._confirmer:
            self._confirmer.give_up(why)
            self._update(self.evidence.measurement)

    def add_first_call(self) -> None:
        self._update(with_first_call(self.evidence.measurement, self._head, self._run.origin))

    def locate(self, case: PreparedCase, visit: Visit | None = None) -> None:
        measurement = with_breakdown(self.evidence.measurement, case)
        self.evidence = replace(self.evidence, measurement=measurement)

    def _confirmer_of(self, baseline: Baseline | None, case: CaseInfo) -> Confirmer | None:
        """An accelerator's stored times are reliable, and a slower card is a finding."""
        run = self._run
        is_timed = baseline and baseline.is_timed and run.is_timed
        if not (baseline and is_timed and self._repository and run.origin.device == "cpu"):
            return None
        return Confirmer(run, baseline, case, self._repository)

    @property
    def _rule(self) -> DecisionRule:
        return DecisionRule(self._run.criteria.tolerance_pct, self._cases)

    def _is_enough(self, baseline: Baseline | None, case: CaseInfo, first: Reading) -> bool:
        """Half a reading is, if its verdict is plain or if the stored time won't decide."""
        [estimate] = estimates_of([(baseline, Measurement(case, PackedReadings([first])))])
        if not estimate or self._run.settings.update:
            return False
        rule = self._rule
        confirmation = self._confirmer.confirmation(estimate, rule) if self._confirmer else None
        is_plain = is_far_slower(estimate) or (confirmation and confirmation.by != "baseline")
        if is_plain and self._run.origin.ranks == 1:  # a straggler shows only in a whole reading
            return True
        return rule.is_settled(estimate) and rule.is_clearly_fine(estimate)

    def _update(self, measurement: Measurement) -> None:
        [estimate] = estimates_of([(self.evidence.baseline, measurement)])
        evidence = replace(self.evidence, measurement=measurement, estimate=estimate)
        if self._confirmer and estimate:
            evidence = evidence.confirmed_by(self._confirmer.confirmation(estimate, self._rule))
        self.evidence = evidence
