"""One case on its way to a verdict, from its first process to its last."""

import contextlib
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from ..calls.prepared import PreparedCase, Request
from ..errors import CaseError, InputError, first_line
from ..records.files.writing import safe_name
from ..records.finding import Finding
from ..records.origin import Origin
from ..records.peaks import PeakRate
from ..records.result import Result
from ..stats import parameters as params
from ..verdicts.evidence import Evidence
from ..verdicts.judging import judge, suspicions
from .case_run import CaseRun
from .confirming_runs import CannotConfirm, Visit, Workers, require_same_case


class Source(Protocol):
    """Where a case's evidence comes from: a stored baseline, or the base of a paired run."""

    @property
    def ran_before(self) -> bool: ...

    @property
    def request(self) -> Request:
        """How the first process is to prepare the case."""

    @property
    def confirming_request(self) -> Request: ...

    @property
    def evidence(self) -> Evidence:
        """All of it so far."""

    def begin(self, case: PreparedCase) -> None:
        """Sample the test's own process."""

    def begin_again(self, case: PreparedCase, visit: Visit) -> None:
        """Drop the evidence so far, and take this process for the first."""

    def expect_process(self, visit: Visit) -> None:
        """Start the other side's process, so that the two start at the same time."""

    def add_process(self, case: PreparedCase, visit: Visit) -> None: ...

    def end(self, why: str) -> None:
        """No confirming run will come."""

    def add_first_call(self) -> None:
        """Time the first call once more, in a process of its own."""

    def locate(self, case: PreparedCase, visit: Visit | None = None) -> None:
        """Add where the time goes. Without a visit, in the process that was sampled last."""


class Trial:
    """Judges a case after each process. Until it is `settled`, its result is provisional."""

    def __init__(self, run: CaseRun, source: Source, head: Workers) -> None:
        self.run = run
        self.source = source
        self.allowance = 0.0
        self._head = head
        self._void = ""  # why the evidence so far doesn't count, if it doesn't
        self._has_ended = False
        self._profilers = 0

    @property
    def origin(self) -> Origin:
        return self.run.origin

    @property
    def settled(self) -> bool:
        return self._has_ended or not (
            self.wants_process or self.wants_first_call or self.wants_profiler
        )

    @property
    def wants_process(self) -> bool:
        if self._has_ended:
            return False
        if self._void:
            return True
        findings = self.result.findings
        accepted_factor = self.run.criteria.accepted_factor
        binding = (f for f in findings if f.settled and not f.is_within(accepted_factor))
        verdicts = {finding.verdict for finding in binding}
        # A reader wants to hear of a slowdown first, so that is confirmed in any case.
        is_time_open = any(f.check == "time" and not f.settled for f in findings)
        awaits_time = is_time_open and self._looks_slower
        has_failed = "error" in verdicts or ("regressed" in verdicts and not awaits_time)
        return not (has_failed or all(finding.settled for finding in findings))

    @property
    def _looks_slower(self) -> bool:
        evidence = self.source.evidence
        if not evidence.estimate or evidence.is_same_code:
            return False
        return evidence.estimate.slowdown > evidence.rule.threshold

    @property
    def wants_profiler(self) -> bool:
        """Whether it needs a process that only finds where its time goes."""
        if self._has_ended or self.wants_process or self._profilers >= params.AGREEING_PROCESSES:
            return False
        is_slower = any(finding.check == "time" for finding in self.result.failures)
        return is_slower and self.source.evidence.measurement.description.profiler_lingers

    @property
    def wants_first_call(self) -> bool:
        """It gets one such time for each of its processes, up to a few."""
        if self._has_ended or self._void or "first_call" not in self.run.checks:
            return False
        evidence = self.source.evidence
        if "first_call" in evidence.measurement.obstacles:
            return False
        taken = len(evidence.measurement.metrics(lambda each: each.first_call))
        return taken < min(evidence.processes, params.MEDIAN_PROCESSES)

    @property
    def _would_be_confirmed(self) -> bool:
        """Whether its time is in doubt, which other processes would settle if there were any."""
        doubtful = ("regressed", "inconclusive")
        return any(f.check == "time" and f.verdict in doubtful for f in self.result.findings)

    def begin(self, case: PreparedCase, tracer: str = "") -> None:
        """`tracer` names the one that slows the test's own process, if one does."""
        self.source.begin(case)
        self._identify(case)
        self._judge(case)
        self.allowance = self.run.rerun_seconds()
        if tracer:
            self.begin_again(f"a tracer ({tracer}) slows the test's own process")
        if self.origin.only_here and (not self.settled or self._would_be_confirmed):
            if self.wants_first_call:
                self.add_first_call()  # which notes why there is none
            had_settled = self.settled
            self._end(self.origin.only_here)
            if not had_settled:
                self._save_profile(case)

    def begin_again(self, why: str) -> None:
        """Have the next process be the first."""
        self._void = why

    def add_first_call(self) -> None:
        self.source.add_first_call()
        self.result = self._judged(self.source.evidence)

    def add_process(self, visit: Visit) -> None:
        if self.wants_profiler:
            self._add_profiler(visit)
            return
        try:
            self._head.require_intact()
            with self._head.confirming():
                self._measure(visit)
        except CannotConfirm as error:
            self._end(str(error))
        except CaseError as error:
            self._fail(str(error))

    def _add_profiler(self, visit: Visit) -> None:
        self._profilers += 1
        with contextlib.suppress(CannotConfirm, CaseError), self._head.confirming():
            self._head.require_intact()
            case = self._head.open(self.origin, visit, self.source.confirming_request)
            self.source.locate(case, visit)
            self.result = self._judged(self.source.evidence)

    def interrupt(self) -> None:
        """What no other process has confirmed is not a verdict."""
        self._has_ended = True
        findings = (Finding("time", "inconclusive", "the run ended before it was confirmed"),)
        self.result = replace(self.result, findings=findings, recordable=False)

    def _measure(self, visit: Visit) -> None:
        if not self._void:
            self.source.expect_process(visit)
        request = self.source.request if self._void else self.source.confirming_request
        case = self._head.open(self.origin, visit, request)
        if self._void:
            require_same_case(case, self.run.options.code, case.description)
            self.source.begin_again(case, visit)
            self._identify(case)
            self._void = ""
        else:
            first = self.source.evidence.measurement.description
            require_same_case(case, self.run.options.code, first)
            self.source.add_process(case, visit)
        self._judge(case)

    def _identify(self, case: PreparedCase) -> None:
        """Start the result from what the first process knows of the case."""
        measurement = self.source.evidence.measurement
        notes = (*case.description.notes, *measurement.details.get("notes", ()))
        self._unjudged = self.run.result(
            case.description.work,
            "new",
            "",
            notes=notes,
            recordable=not self.run.settings.paired,
            compute_limit=self._compute_limit(),
        )

    def _compute_limit(self) -> PeakRate | None:
        evidence = self.source.evidence
        if not evidence.measurement.is_timed:
            return None
        stored = evidence.baseline.compute_limit if evidence.baseline else None
        return self.run.compute_limit(evidence.measurement, stored)

    def _judge(self, case: PreparedCase) -> None:
        self.result = self._judged(self.source.evidence)
        evidence = self.source.evidence
        located = len(evidence.measurement.breakdowns)
        needs_confirming = self._looks_slower and located < params.AGREEING_PROCESSES
        needs_one = self.run.settings.records(self.result.verdict) and not located
        if (
            needs_confirming or needs_one
        ) and not evidence.measurement.description.profiler_lingers:
            self.source.locate(case)
            self.result = self._judged(self.source.evidence)
        if not self.wants_process:
            self._save_profile(case)

    def _judged(self, evidence: Evidence) -> Result:
        result = judge(self._unjudged, evidence)
        return replace(result, notes=(*result.notes, *suspicions(result)))

    def _end(self, why: str) -> None:
        """Judge it on the processes that it has."""
        if self._void:
            self._fail(f"{self._void}, and no other can measure it: {why}")
            return
        self.source.end(why)
        self.result = self._judged(self.source.evidence)
        if self.wants_process or self._would_be_confirmed:
            evidence = replace(self.source.evidence, can_confirm=False)
            where = "in place" if evidence.processes == 1 else "on fewer processes than wanted"
            self._add_note(f"judged {where}: {why}")
            self.result = self._judged(evidence)
        self._has_ended = True

    def _fail(self, reason: str) -> None:
        self.result = self.run.result(self.result.work, "error", reason)
        self._has_ended = True

    def _add_note(self, note: str) -> None:
        self._unjudged = replace(self._unjudged, notes=(*self._unjudged.notes, note))
        self.result = replace(self.result, notes=(*self.result.notes, note))

    def _save_profile(self, case: PreparedCase) -> None:
        folder = self.run.settings.profile
        name = safe_name(f"{self.origin.key}@{self.origin.device}")
        if not folder or not (self.result.verdict == "regressed" or self.result.predicted):
            return
        path = Path(folder, f"{name}.trace.json")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            case.save_profile(str(path))
        except (OSError, RuntimeError, InputError, CaseError) as error:
            self._add_note(f"no profile was saved: {first_line(error)}")
        else:
            self._add_note(f"profile: {path}")
