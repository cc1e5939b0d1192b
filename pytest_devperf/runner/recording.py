"""Measuring an update's cases in confirming runs, to learn the spread between them."""

import contextlib
from collections.abc import Callable, Iterable
from dataclasses import replace

from ..calls.prepared import Request
from ..records import asides
from ..records.measurement import Measurement
from ..records.origin import Origin
from ..records.packing import PackedReadings
from ..records.result import Result
from ..stats import parameters as params
from ..verdicts.baselines.store import BaselineStore
from ..verdicts.baselines.update import Proposal, accept, propose, refused
from .confirming_runs import (
    CannotConfirm,
    DifferentCode,
    Progress,
    Visit,
    Workers,
    require_same_case,
    run_pass,
)
from .measuring import take_reading, with_breakdown, with_first_call
from .settings import Settings
from .workers.group import WorkerFault
from .workers.remote import RERUN_MARGIN

_STARTED_TOGETHER = 4  # each holds its own imports in memory


def _processes_for(origin: Origin, settings: Settings) -> int:
    if settings.target:  # counts are the same in every process
        return 1
    if settings.processes:
        return settings.processes
    # On a CPU the stored time has only to raise a suspicion. Launches of ranks differ far more.
    return (
        params.AGREEING_PROCESSES
        if origin.device == "cpu" and origin.ranks == 1
        else params.MEDIAN_PROCESSES
    )


class _Candidate:
    """A case that is to become a baseline, with the readings that it has so far."""

    def __init__(self, result: Result, head: Workers, settings: Settings) -> None:
        assert result.measurement
        self.origin = result.origin
        self.measurement: Measurement = result.measurement
        self.allowance = RERUN_MARGIN * result.measurement.description.first_call_seconds
        self.missing = result.origin.only_here  # why a process gave no reading
        self.refusal = ""  # why it must not be recorded
        self.notes = result.notes
        self._first = result
        self._head = head
        self._max_time = settings.max_time
        self.wanted = _processes_for(result.origin, settings)

    @property
    def processes(self) -> int:
        return self.measurement.processes

    def add_process(self, visit: Visit) -> None:
        try:
            self._head.require_intact()
            with self._head.confirming():
                case = self._head.open(self.origin, visit, self._request())
                require_same_case(case, self._first.code, self.measurement.description)
                max_time = case.max_time or self._max_time
                reading = take_reading(case, max_time) if self.measurement.is_timed else ()
        except CannotConfirm as error:
            self.missing = str(error)
        except DifferentCode as error:
            self.refusal = str(error)
        else:
            self.measurement = self.measurement.with_process(reading, case.description.observations)
            self.measurement = self.measurement.steady_beside(case.description)

    def _request(self) -> Request:
        """A peak can depend on random inputs, which only confirming runs show."""
        request = replace(Request.further(self.measurement), fingerprint=self.measurement.is_timed)
        if self.processes < params.MEDIAN_PROCESSES and self.measurement.metrics(
            lambda each: each.memory
        ):
            return replace(request, checks=tuple({*request.checks, "memory"}))
        return request

    def result(self) -> Result:
        notes = self.notes
        if self.missing and self.processes < self.wanted:
            notes += (f"measured in {self.processes} of {self.wanted} processes: {self.missing}",)
        return replace(self._first, measurement=self.measurement, notes=notes)


class _Profiling:
    """Takes a candidate's breakdown in a process that samples nothing."""

    def __init__(self, candidate: _Candidate, head: Workers) -> None:
        self.origin = candidate.origin
        self.allowance = candidate.allowance
        self._candidate = candidate
        self._head = head

    def add_process(self, visit: Visit) -> None:
        measurement = self._candidate.measurement
        with contextlib.suppress(CannotConfirm, DifferentCode), self._head.confirming():
            self._head.require_intact()
            case = self._head.open(self.origin, visit, Request.further(measurement))
            self._candidate.measurement = with_breakdown(measurement, case)


class Recorder:
    """Gives each case a reading from every process, and then has the entries written."""

    def __init__(self, settings: Settings, head: Workers, progress: Callable[[str], None]) -> None:
        self._settings = settings
        self._head = head
        self._progress = Progress(progress, "measuring for the baselines in fresh processes")
        self._proposals: dict[_Candidate, Proposal] = {}

    def record(
        self, store: BaselineStore, results: Iterable[Result], started: float, commit: str = ""
    ) -> list[Result]:
        """Returns the results, judged on all their processes, with what became of each.

        `commit` is the one whose code they have measured, if there is one.
        """
        cases = [_Candidate(result, self._head, self._settings) for result in results]
        self._measure({case: case.wanted for case in cases}, first_slot=1)
        self._add_first_calls(cases)
        self._propose(cases)
        self._measure_again([c for c in cases if self._proposals[c].too_noisy and not c.refusal])
        self._add_breakdowns(cases)
        fit = []
        unfit = []
        for case, proposal in self._proposals.items():
            is_a_drop = proposal.result.verdict == "regressed"
            if is_a_drop and not self._settings.accepts_drops and not case.refusal:
                case.refusal = "confirming runs show a drop"
            if case.refusal:
                unfit.append(refused(proposal.result, case.refusal))
            else:
                fit.append(proposal)
        return [*accept(store, fit, started, commit), *unfit]

    def _propose(self, cases: list[_Candidate]) -> None:
        results = [case.result() for case in cases]
        proposals = propose(results, self._settings.accepts_drops)
        self._proposals.update(zip(cases, proposals, strict=True))

    def _add_breakdowns(self, cases: list[_Candidate]) -> None:
        """For those whose first process couldn't afford to."""
        timed = (case for case in cases if case.measurement.is_timed and not case.origin.only_here)
        due = [case for case in timed if case.measurement.description.profiler_lingers]
        if due:
            slot = max(case.processes for case in cases)
            profilings = [_Profiling(case, self._head) for case in due]
            run_pass(slot, profilings, self._head, self._progress)
            self._propose(due)

    def _add_first_calls(self, cases: list[_Candidate]) -> None:
        for case in cases:
            taken = len(case.measurement.metrics(lambda each: each.first_call))
            if taken:
                for _ in range(taken, case.wanted):
                    case.measurement = with_first_call(case.measurement, self._head, case.origin)

    def _measure_again(self, cases: list[_Candidate]) -> None:
        """With new readings only, since a disturbance that has passed would stay in the old."""
        if not cases:
            return
        before = {case: case.processes for case in cases}
        wanted = {case: case.processes + case.wanted for case in cases}
        self._measure(wanted, first_slot=min(before.values()))
        complete = [case for case in cases if case.processes == wanted[case]]
        for case in complete:
            readings = PackedReadings(case.measurement.readings[before[case] :])
            case.measurement = replace(case.measurement, readings=readings)
            case.notes += (asides.MEASURED_AGAIN,)
        self._propose(complete)

    def _measure(self, wanted: dict[_Candidate, int], first_slot: int) -> None:
        """Until each case has the number of processes that is wanted for it."""
        cases = [case for case in wanted if not case.origin.only_here]
        slots = range(first_slot, max(wanted.values(), default=0))
        if any(case.origin.ranks == 1 for case in cases):
            self._start_ahead(slots[:_STARTED_TOGETHER])
        for slot in slots:
            # A case that was confirmed has some of its readings already.
            due = [c for c in cases if c.processes <= slot < wanted[c] and not c.refusal]
            if due:
                run_pass(slot, due, self._head, self._progress)

    def _start_ahead(self, slots: range) -> None:
        """Side by side, which is quicker. One that is still starting would disturb the samples."""
        with contextlib.suppress(WorkerFault):
            for group in [self._head.start(slot, 1) for slot in slots]:
                group.wait_until_ready()
