"""Evidence from a case and its version at the base, which take turns."""

import contextlib
from dataclasses import replace
from typing import Any

from ...calls.prepared import PreparedCase, Request
from ...errors import CaseError
from ...records.measurement import CaseInfo, Measurement
from ...records.packing import PackedReadings
from ...records.readings import Reading
from ...stats.fitting import fit_baseline, untimed_baseline
from ...stats.paired import launch_offset_sd, paired_estimate
from ...timing.turns import paired_readings
from ...units import significant
from ...verdicts.evidence import Evidence
from ..case_run import CaseRun
from ..confirming_runs import Visit, Workers, require_same_case
from ..measuring import with_breakdown, with_first_call
from ..workers.group import WorkerFault
from ..workers.remote import RemoteCase
from .stored import StoredSource
from .variants import Base, CounterpartSearch, Variant


class PairedSource:
    """Samples one pair of processes after another. A case that the base lacks is sampled alone."""

    # These are set by the first pair.
    _variant: Variant
    _old: RemoteCase  # the latest that was opened at the base
    _before: Measurement
    _now: Measurement

    def __init__(self, run: CaseRun, head: Workers, cases: int, base: Base) -> None:
        if run.origin.only_here:
            raise CaseError(
                f"it can't be compared, since the base needs another process: "
                f"{run.origin.only_here}. Deselect it, or gate it on a stored baseline"
            )
        self._run = run
        self._head = head
        self._base = base
        self._cases = cases
        self._origin_at_base = run.origin
        self._alone: StoredSource | None = None
        self._is_matched = False
        self._search = CounterpartSearch(base, run.origin)
        self._counterpart = self._search.next(run.rerun_seconds(), run.request)
        self.ran_before = self._counterpart is not None

    @property
    def name_at_base(self) -> str | None:
        return self._origin_at_base.name

    @property
    def request(self) -> Request:
        """With a counterpart it has no time limit: a case that has become too slow must fail."""
        if self._counterpart:
            return self._like(self._counterpart[1].description)
        return self._run.request

    @property
    def confirming_request(self) -> Request:
        if self._alone:
            return self._alone.confirming_request
        return self._further(self._now)

    @property
    def evidence(self) -> Evidence:
        if self._alone:
            return self._alone.evidence
        evidence = Evidence(
            self._now,
            None,
            self._run.criteria,
            self._cases,
            untimed_baseline(self._before),
            other_side=self._before,
            remark="; ".join(self._remarks()),
        )
        return self._with_times(evidence) if self._now.is_timed else evidence

    def _with_times(self, evidence: Evidence) -> Evidence:
        before = self._before
        launch_sd = launch_offset_sd(before.description, self._run.origin.device)
        estimate = paired_estimate(before.readings, self._now.readings, launch_sd)
        limit = self._run.limit(self._now.description)
        # On a machine with two speeds the two medians may differ in speed, so the base's time
        # is derived from the head's.
        seconds = self._now.seconds / estimate.time_ratio
        utilization = before.description.work.utilization(seconds, limit.gbps)
        baseline = replace(
            fit_baseline(before, limit),
            latency_us=significant(seconds * 1e6),
            utilization_pct=significant(utilization, 4),
        )
        return replace(evidence, limit=limit, baseline=baseline, estimate=estimate)

    def begin(self, case: PreparedCase) -> None:
        run = self._run
        self._pass_over_other_tests(case.description)
        if self._counterpart:
            self._variant, old = self._counterpart
            self._begin_pair(old, case)
            return
        self._base.verify_binaries((), None, run.origin.device)
        absence = self._search.absence()
        self._alone = StoredSource(run, self._head, self._cases, {}, lambda origin: absence)
        self._alone.begin(case)

    def compare_with(self, variant: Variant, name: str | None) -> None:
        """Name the counterpart of a case that had none. It counts from `begin_again` on."""
        self._variant = variant
        self._origin_at_base = replace(self._run.origin, name=name)
        self._is_matched = True

    def begin_again(self, case: PreparedCase, visit: Visit) -> None:
        if self._alone and not self._is_matched:
            self._alone.begin(case)
            return
        self._begin_pair(self._open_at_base(visit, self._like(case.description)), case)
        self._alone = None

    def expect_process(self, visit: Visit) -> None:
        if not self._alone:
            with contextlib.suppress(WorkerFault):  # opening the case will report it
                self._variant.processes.start(visit.slot, self._run.origin.ranks)

    def end(self, why: str) -> None:
        """The pairs so far stand."""

    def add_process(self, case: PreparedCase, visit: Visit) -> None:
        if self._alone:
            self._alone.add_process(case, visit)
            return
        old = self._open_at_base(visit, self._further(self._before))
        require_same_case(old, self._old.code, self._before.description)
        self._old = old
        before, now = self._take_turns(old, case)
        if "pipeline" in self._now.details:
            before = _with_serial_time(before, old.details())
            now = _with_serial_time(now, case.details())
        self._before = self._before.with_process(before, old.description.observations)
        self._now = self._now.with_process(now, case.description.observations)

    def add_first_call(self) -> None:
        if self._alone:
            self._alone.add_first_call()
            return
        self._before = with_first_call(self._before, self._variant.processes, self._origin_at_base)
        self._now = with_first_call(self._now, self._head, self._run.origin)

    def locate(self, case: PreparedCase, visit: Visit | None = None) -> None:
        if not self._alone:
            if not self._before.breakdown:
                if visit:
                    self._old = self._open_at_base(visit, self._further(self._before))
                self._before = with_breakdown(self._before, self._old)
            self._now = with_breakdown(self._now, case)

    def _pass_over_other_tests(self, head: CaseInfo) -> None:
        """Under the same test, other inputs are the code's own doing, and so are compared."""
        while self._counterpart and self._counterpart[0].is_bases_own:
            variant, old = self._counterpart
            change = head.signature.difference(old.description.signature)
            if not change:
                return
            self._search.reject(variant, change)
            self._counterpart = self._search.next(self._run.rerun_seconds(), self._like(head))

    def _begin_pair(self, old: RemoteCase, case: PreparedCase) -> None:
        run = self._run
        on_ranks = case.libraries if isinstance(case, RemoteCase) else ()
        self._base.verify_binaries(on_ranks, old.libraries, run.origin.device)
        before, now = self._take_turns(old, case)
        self._old = old
        self._before = _first_measurement(old, before)
        self._now = _first_measurement(case, now)

    def _take_turns(self, old: PreparedCase, case: PreparedCase) -> tuple[Reading, Reading]:
        if not self._run.is_timed:
            return (), ()
        return paired_readings(old, case, self._run.max_time)

    def _open_at_base(self, visit: Visit, request: Request) -> RemoteCase:
        processes = self._variant.processes
        visit = visit._replace(wanted=(*visit.wanted, self.name_at_base))
        with processes.confirming():
            return processes.open(self._origin_at_base, visit, request)

    def _like(self, other: CaseInfo) -> Request:
        """For a first process, which measures in the same way as the other side."""
        return Request(
            timed=self._run.is_timed,
            batch_calls=other.batch_calls,
            checks=self._run.checks,
            winners=self._run.winners,
            expected=other.observations.metrics,
            fingerprint=self._run.is_timed,
            known_code=other.code_facts,
            cache=None if other.cache_is_stated else other.signature.cache,
        )

    def _further(self, side: Measurement) -> Request:
        checks = {*self._before.varying_checks, *self._now.varying_checks}
        calls = self._before.description.batch_calls
        return replace(Request.further(side), batch_calls=calls, checks=tuple(checks))

    def _remarks(self) -> list[str]:
        remarks = []
        change = self._now.description.signature.difference(self._before.description.signature)
        if change:
            remarks.append(f"its {change}")
        if self.name_at_base != self._run.origin.name:
            remarks.append(f"at the base, this line measures {self.name_at_base}")
        elif self._variant is not self._base.variants[0]:
            remarks.append("the head's test ran on the base's code")
        return remarks


def _first_measurement(case: PreparedCase, reading: Reading) -> Measurement:
    details = case.details()
    readings = [_with_serial_time(reading, details)] if reading else []
    return Measurement(case.description, PackedReadings(readings), details)


def _with_serial_time(reading: Reading, details: dict[str, Any]) -> Reading:
    """A pipeline's steps in series take no turns, so their time comes from its details."""
    times = details.get("pipeline")
    if not times:
        return reading
    speedup = times["serial_seconds"] / times["overlapped_seconds"]
    return tuple(replace(block, serial=block.seconds * speedup) for block in reading)
