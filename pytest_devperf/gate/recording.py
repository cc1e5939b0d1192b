"""Measuring an update's cases in further processes, to learn the spread between them."""

import collections
import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from ..errors import CaseError
from ..measure.prepared import Request
from ..records.readings import Reading
from ..records.result import Result
from ..stats import parameters as params
from ..store.baselines import BaselineStore
from ..units import counted
from ..workers.group import WorkerFault, WorkerGroup
from ..workers.remote import RERUN_MARGIN, RemoteTest
from .cold_start import with_first_call
from .fresh import DifferentCode, FreshProcesses, require_same_case
from .sampling import Sampling
from .settings import Settings
from .update import accept, propose, refused

_FAULTS_BEFORE_GIVING_UP = 3
_STARTED_TOGETHER = 4


class Recorder:
    """Gives each case a reading from every process, and then has the entries written.

    One process after another runs every test, so that a case's readings lie apart in time.
    """

    def __init__(
        self, settings: Settings, head: FreshProcesses, progress: Callable[[str], None]
    ) -> None:
        self._settings, self._head, self._progress = settings, head, progress
        self._least = settings.processes or params.LEAST_RECORDINGS
        # These are by the case's id.
        self._results: dict[str, Result] = {}
        self._missing: dict[str, str] = {}  # why a process gave no reading
        self._refusals: dict[str, str] = {}

    def record(self, store: BaselineStore, results: Iterable[Result]) -> list[Result]:
        """Returns the results, judged on all their processes, with what became of each."""
        drops = self._settings.accepts_drops
        self._results = {result.id: result for result in results}
        self._measure(list(self._results), range(1, self._least))
        self._add_first_calls()
        proposals = {p.result.id: p for p in propose(list(map(self._noted, self._results)), drops)}
        for slot in range(self._least, self._settings.processes or params.MOST_RECORDINGS):
            if rough := [id for id, proposal in proposals.items() if proposal.is_rough(slot)]:
                self._measure(rough, range(slot, slot + 1))
                proposals |= {p.result.id: p for p in propose(list(map(self._noted, rough)), drops)}
        if noisy := [id for id, p in proposals.items() if p.too_noisy and id not in self._refusals]:
            proposals |= {p.result.id: p for p in propose(self._measured_again(noisy), drops)}
        for id, proposal in proposals.items():
            if proposal.result.verdict == "regressed" and not drops:
                self._refusals.setdefault(id, "further processes show a drop")
        fit = [proposal for id, proposal in proposals.items() if id not in self._refusals]
        unfit = [refused(proposals[id].result, cause) for id, cause in self._refusals.items()]
        return [*accept(store, fit), *unfit]

    def _add_first_calls(self) -> None:
        for id, result in self._results.items():
            if (seen := result.measurement) and seen.observations("first_call"):
                for _ in range(len(seen.observations("first_call")), self._least):
                    seen = with_first_call(seen, self._head, result.origin)
                self._results[id] = replace(result, measurement=seen)

    def _measured_again(self, ids: list[str]) -> list[Result]:
        """With new readings only, since a disturbance that has passed would stay in the old."""
        self._progress(f"measuring {counted(len(ids), 'case')} again, as the spread is too wide")
        wanted, before = self._least, {id: len(self._readings(id)) for id in ids}
        self._measure(ids, range(max(before.values()), max(before.values()) + wanted))
        note = "measured again, because its first spread was too wide"
        return [
            replace(result.with_readings(readings), notes=(*result.notes, note))
            for result in map(self._results.__getitem__, ids)
            if len(readings := self._readings(result.id)[before[result.id] :]) == wanted
        ]

    def _measure(self, ids: list[str], slots: range) -> None:
        by_ranks = collections.defaultdict(list)
        for id in ids:
            if (origin := self._results[id].origin).only_here:
                self._missing[id] = origin.only_here
            else:
                by_ranks[origin.ranks].append(id)
        for ranks, own in sorted(by_ranks.items()):
            if ranks == 1:  # a process that is still starting would disturb the samples
                with contextlib.suppress(WorkerFault):
                    for group in [self._head.start(slot, 1) for slot in slots[:_STARTED_TOGETHER]]:
                        group.wait_until_ready()
            for slot in slots:
                cases = counted(len(own), "case")
                self._progress(f"measuring {cases} for the baselines in process {slot + 1}")
                # A case that was confirmed in this slot has its reading from there already.
                due = (id for id in own if len(self._readings(id)) <= slot)
                self._measure_in(slot, ranks, [id for id in due if id not in self._refusals])
                self._head.release(slot, ranks)

    def _measure_in(self, slot: int, ranks: int, ids: list[str]) -> None:
        tests = collections.defaultdict(list)
        for id in ids:  # one run of a test serves all its cases, unless a case needs no test
            origin = self._results[id].origin
            tests[origin.key if origin.problem else origin.test, origin.device].append(id)
        faults, cause = 0, ""
        for cases in tests.values():
            try:
                if faults < _FAULTS_BEFORE_GIVING_UP:
                    self._measure_test(self._head.start(slot, ranks), cases)
                    faults = 0
                    continue
            except WorkerFault as error:
                faults, cause = faults + 1, error.row_error
            self._missing.update(dict.fromkeys(cases, cause))

    def _measure_test(self, group: WorkerGroup, ids: list[str]) -> None:
        by_name = {self._results[id].origin.name: self._results[id] for id in ids}
        descriptions = [r.measurement.description for r in by_name.values() if r.measurement]
        allowance = RERUN_MARGIN * sum(each.first_call_seconds for each in descriptions)
        test = RemoteTest(group, self._results[ids[0]].origin, allowance, by_name)
        while offer := test.offer:
            if result := by_name.pop(offer.options.name, None):
                self._add_reading(result, test, offer.options.max_time or self._settings.max_time)
            test.advance()
        for result in by_name.values():
            self._missing[result.id] = f"a fresh process {test.absence}"

    def _add_reading(self, result: Result, test: RemoteTest, max_time: float) -> None:
        assert result.measurement
        try:
            first = result.measurement
            leaks = any(seen.figures["bytes"] for seen in first.observations("leak"))
            case = test.open(Request(thorough=False, checks=first.varying_checks, may_leak=leaks))
            require_same_case(case, result.code, first.description)
            readings = [*first.readings, Sampling(case, max_time).take()]
            seen = first.with_observations(case.description.observations)
            self._results[result.id] = replace(result, measurement=seen).with_readings(readings)
        except WorkerFault:
            raise
        except DifferentCode as error:
            self._refusals[result.id] = str(error)
        except CaseError as error:
            self._missing[result.id] = f"in a fresh process, {error}"

    def _readings(self, id: str) -> Sequence[Reading]:
        measurement = self._results[id].measurement
        return measurement.readings if measurement else ()

    def _noted(self, id: str) -> Result:
        result, count, wanted = self._results[id], len(self._readings(id)), self._least
        if count >= wanted or id not in self._missing:
            return result
        note = f"measured in {count} of {wanted} processes: {self._missing[id]}"
        return replace(result, notes=(*result.notes, note))
