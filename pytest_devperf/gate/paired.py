"""Evidence from a case and its version at the base, which take turns."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from ..measure.prepared import PreparedCase, Request
from ..records.measurement import Measurement
from ..records.observation import Observations
from ..records.packing import PackedReadings
from ..stats.decision import DecisionRule
from ..stats.estimate import Estimate
from ..stats.fitting import fit_baseline
from ..stats.paired import launch_offset_sd
from ..units import significant
from ..workers.group import WorkerFault
from ..workers.remote import RemoteCase
from .base import Search
from .case_run import CaseRun
from .cold_start import with_first_call
from .evidence import Evidence
from .fresh import FreshProcesses
from .locating import located
from .stored import StoredSource
from .turns import Turns


class PairedSource:
    """Samples the first pair of processes, and then as many fresh pairs as are asked for."""

    def __init__(self, run: CaseRun, head: FreshProcesses, cases: int, search: Search) -> None:
        self.run, self.head, self.cases, self._search = run, head, cases, search
        self._counterparts = search.counterparts()
        self._first = next(self._counterparts, None)
        self.ran_before = self._first is not None

    @property
    def request(self) -> Request:
        """With a counterpart it has no time limit: a case that has become too slow must fail."""
        checks = self.run.checks
        if self._first:
            base = self._first[1].description
            leaks = "leak" in base.observations and bool(base.observations["leak"].figures["bytes"])
            return Request(batch_calls=base.batch_calls, checks=checks, may_leak=leaks)
        return Request(call_limit=self.run.max_time, checks=checks)

    def _find_counterpart(self, case: PreparedCase) -> bool:
        for side, old in itertools.chain(filter(None, [self._first]), self._counterparts):
            if not (change := case.description.signature.difference(old.description.signature)):
                self.base, self.base_case = side, old
                return True
            self._search.absences.append(f"not compared with {side.target().label}: its {change}")
        return False

    def evidence(self, case: PreparedCase) -> Iterator[Evidence]:
        run, ranks, search = self.run, self.run.origin.ranks, self._search
        if not self._find_counterpart(case):
            alone = StoredSource(run, self.head, self.cases, {}, absence=search.absence())
            yield from alone.evidence(case)
            return
        old = self.base_case
        on_ranks = case.libraries if isinstance(case, RemoteCase) else ()
        search.base.verify_binaries(on_ranks, old.libraries, run.origin.device)
        rule = DecisionRule(run.criteria.tolerance_pct, self.cases)
        turns = Turns(rule, run.max_time, launch_offset_sd(old.description, run.origin.device))
        turns.take(old, case, self.head.is_running(1, ranks))
        old_details, details = turns.add_details(old, case)
        before = Measurement(old.description, PackedReadings(turns.base), old_details)
        now = Measurement(case.description, PackedReadings(turns.head), details)
        checks = tuple({*before.varying_checks, *now.varying_checks})
        while True:
            if "first_call" in run.checks:
                before = with_first_call(before, self.base, run.origin)
                now = with_first_call(now, self.head, run.origin)
            yield self._evidence(before, now, turns.estimate)
            of_base, of_head = self._add_pair(turns, case, checks, "pipeline" in details)
            before = replace(before, readings=PackedReadings(turns.base)).with_observations(of_base)
            now = replace(now, readings=PackedReadings(turns.head)).with_observations(of_head)

    def located(self, case: PreparedCase, evidence: Evidence) -> Evidence:
        return located(case, self.base_case, evidence)

    def _add_pair(
        self, turns: Turns, case: PreparedCase, checks: tuple[str, ...], is_pipeline: bool
    ) -> tuple[Observations, Observations]:
        run, ranks, slot = self.run, self.run.origin.ranks, len(turns.head)
        calls = self.base_case.description.batch_calls
        with contextlib.ExitStack() as stack:
            for side in (self.base, self.head):
                with contextlib.suppress(WorkerFault):  # opening the case will report it
                    side.start(slot, ranks)  # now, so that the two start at the same time
            old = stack.enter_context(self.base.case(run, slot, self.base_case, checks, calls))
            new = stack.enter_context(self.head.case(run, slot, case, checks, calls))
            turns.take(old, new, self.head.is_running(slot + 1, ranks))
            if is_pipeline:
                turns.add_details(old, new)
        return old.description.observations, new.description.observations

    def _evidence(self, base: Measurement, head: Measurement, estimate: Estimate) -> Evidence:
        limit = self.run.limit(head.description)
        # On a machine with two speeds the two medians may differ in speed, so the base's time
        # is derived from the head's.
        seconds = head.seconds / math.exp(estimate.loss)
        baseline = replace(
            fit_baseline(base, limit),
            latency_us=significant(seconds * 1e6),
            utilization_pct=significant(base.description.work.utilization(seconds, limit.gbps), 4),
        )
        criteria = self.run.criteria
        evidence = Evidence(head, limit, criteria, self.cases, baseline, estimate, other_side=base)
        return replace(evidence, new_tests=self.base is self._search.base.heads_tests)
