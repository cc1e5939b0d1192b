"""Evidence from measuring a case against its stored baseline, or against nothing."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from ..measure.prepared import PreparedCase, Request
from ..records.baseline import Baseline
from ..records.measurement import CaseInfo, Measurement
from ..records.packing import PackedReadings
from ..records.readings import Reading
from ..stats import parameters as params
from ..stats.decision import DecisionRule
from ..stats.stopping import sampling_seconds
from ..stats.stored import stored_estimates
from .case_run import CaseRun
from .cold_start import with_first_call
from .evidence import Evidence
from .fresh import FreshProcesses
from .locating import located
from .renames import Renames
from .sampling import Sampling

NO_BASELINE = "it has no baseline on this device class"


@dataclass(frozen=True)
class StoredSource:
    """Samples a case in this process, and then in as many fresh ones as are asked for."""

    run: CaseRun
    head: FreshProcesses
    cases: int
    entries: Mapping[str, Baseline]  # of the case's device class
    renames: Renames | None = None
    absence: str = NO_BASELINE

    @property
    def stored(self) -> Baseline | None:
        return self.entries.get(self.run.origin.key)

    @property
    def ran_before(self) -> bool:
        return self.stored is not None

    @property
    def request(self) -> Request:
        # A case that has become too slow for its budget has regressed, and must not be skipped.
        was_quick = self.stored and self.stored.seconds <= self.run.max_time
        leaks = bool(self.stored and (self.stored.checks or {}).get("leak", {}).get("bytes"))
        limit = None if was_quick else self.run.max_time
        return Request(call_limit=limit, checks=self.run.checks, may_leak=leaks)

    def evidence(self, case: PreparedCase) -> Iterator[Evidence]:
        run, description, baseline = self.run, case.description, self.stored
        absence, criteria, renamed_from = self.absence, run.criteria, ""
        if baseline is None and (before := self._key_before_modes()) in self.entries:
            baseline, renamed_from = self.entries[before], before
        if baseline is None and self.renames and self.entries:
            match = self.renames.match(run, description.signature)
            if len(match) == 1:
                baseline, renamed_from = self.entries[match[0]], match[0]
            elif match:
                absence = (
                    f"it may be a renamed test, but {' and '.join(match[:3])} are too alike to tell"
                )
        if baseline and (mismatch := baseline.mismatch(description)):
            baseline, absence, renamed_from = None, mismatch, ""
        if baseline and not run.settings.accepts_drops:
            # Another --devperf-peak changes the row, but no verdict until an update stores it.
            limit = run.settings.given_limit(description.work) or baseline.limit
            if limit != baseline.limit:
                criteria = dataclasses.replace(criteria, floor_limit_gbps=baseline.limit.gbps)
        else:
            limit = run.limit(description)
        readings = [self._sample(case, description, baseline, [])]
        new = Measurement(description, PackedReadings(readings), case.details())
        while True:
            if "first_call" in run.checks:
                new = with_first_call(new, self.head, run.origin)
            estimate = stored_estimates([(baseline, new)])[0] if baseline else None
            evidence = Evidence(new, limit, criteria, self.cases, baseline, estimate, absence)
            yield dataclasses.replace(
                evidence, can_confirm=not run.origin.only_here, renamed_from=renamed_from
            )
            with self.head.case(run, len(readings), case, new.varying_checks) as fresh:
                readings.append(self._sample(fresh, description, baseline, readings))
            new = dataclasses.replace(new, readings=PackedReadings(readings))
            new = new.with_observations(fresh.description.observations)

    def located(self, case: PreparedCase, evidence: Evidence) -> Evidence:
        return located(case, None, evidence)

    def _key_before_modes(self) -> str:
        """The forward pass gets its mode's name only while the test has other modes too."""
        key, options = self.run.origin.key, self.run.options
        if options.timed != "forward":
            return key
        return f"{key}::forward" if options.mode == ("forward",) else key.removesuffix("::forward")

    def _sample(
        self, case: PreparedCase, first: CaseInfo, baseline: Baseline | None, done: list[Reading]
    ) -> Reading:
        run, sampling = self.run, Sampling(case, self.run.max_time)
        for_baseline = baseline is None or run.settings.accepts_drops
        sampling.take(params.BASELINE_BLOCKS if for_baseline else params.FIRST_LOOK)
        rule = DecisionRule(run.criteria.tolerance_pct, self.cases)
        next_is_running = self.head.is_running(len(done) + 1, run.origin.ranks)
        while baseline and not sampling.exhausted:
            so_far = Measurement(first, PackedReadings([*done, sampling.reading]))
            [estimate] = stored_estimates([(baseline, so_far)])
            if sampling.spent >= sampling_seconds(rule, estimate, run.max_time, next_is_running):
                break
            sampling.take(max(3, len(sampling.reading) // 4))  # so that looks cost little time
        return sampling.reading
