"""Turning a run's results into baselines, with their noise taken from fresh processes."""

import collections
import contextlib
import dataclasses
from collections.abc import Callable, Iterable

from ..errors import CaseError
from ..measure.prepared import Request
from ..records.packing import PackedReadings
from ..records.result import Result
from ..stats.decision import Rule
from ..stats.estimate import Estimate
from ..stats.stored import estimates_of
from ..workers.group import Target, WorkerFault, WorkerGroup
from ..workers.pool import Pool
from ..workers.remote import RemoteTest
from .judgement import accepted, judged
from .sampling import Sampling
from .settings import Settings

_FAULTS_BEFORE_GIVING_UP = 3


class Recorder:
    def __init__(
        self,
        settings: Settings,
        pool: Pool,
        head: Callable[[], Target],
        progress: Callable[[str], None],
    ) -> None:
        self._settings, self._pool, self._head, self._progress = settings, pool, head, progress
        self._causes: dict[str, str] = {}  # why a case lacks a process's reading, by its id

    def remeasured(self, results: Iterable[Result]) -> list[Result]:
        """The results that this run records, each with a reading from every process."""
        chosen = {r.id: r for r in results if r.recordable and self._settings.records(r.verdict)}
        tests = collections.defaultdict(list)
        for result in chosen.values():
            origin = result.origin
            if origin.only_here:
                self._causes[result.id] = origin.only_here
            else:  # one run of a test serves all its cases, but for those that need no test
                run = origin.key if origin.problem else origin.test
                tests[origin.ranks, run, origin.device].append(result.id)
        self._pool.dismiss()
        for ranks in sorted({key[0] for key in tests}):
            self._passes([ids for key, ids in tests.items() if key[0] == ranks], ranks, chosen)
        measured = list(chosen.values())
        return list(map(self._concluded, measured, estimates_of(measured)))

    def _passes(self, tests: list[list[str]], ranks: int, results: dict[str, Result]) -> None:
        """One process after another runs every test, so a case's readings lie apart in time."""
        slots = range(1, self._settings.processes)
        if ranks == 1:  # they start side by side, and none is still starting during a sample
            with contextlib.suppress(WorkerFault):
                for crew in [self._pool.crew(self._head(), slot) for slot in slots[:4]]:
                    crew.wait_until_ready()
        for slot in slots:
            self._progress(f"measuring for the baselines in process {slot + 1} of {len(slots) + 1}")
            faults, cause = 0, ""
            for ids in tests:
                try:
                    if faults < _FAULTS_BEFORE_GIVING_UP:
                        self._measure(self._pool.crew(self._head(), slot, ranks), ids, results)
                        faults = 0
                        continue
                except WorkerFault as error:
                    faults, cause = faults + 1, error.row_error
                self._causes.update(dict.fromkeys(ids, cause))
            self._pool.release(self._head(), slot, ranks)

    def _measure(self, crew: WorkerGroup, ids: list[str], results: dict[str, Result]) -> None:
        by_name = {results[id].origin.name: results[id] for id in ids}
        descriptions = [r.measurement.description for r in by_name.values() if r.measurement]
        allowance = 3 * sum(d.first_call_seconds for d in descriptions)
        test = RemoteTest(crew, results[ids[0]].origin, allowance)
        while test.at_case:
            if result := by_name.pop(test.options.name, None):
                results[result.id] = self._with_reading(result, test)
            test.advance()
        for result in by_name.values():
            self._causes[result.id] = f"a fresh process {test.absence}"

    def _with_reading(self, result: Result, test: RemoteTest) -> Result:
        assert result.measurement
        known = result.measurement
        try:
            subject = test.open(Request(thorough=False))
            if change := subject.description.signature.difference(known.description.signature):
                raise CaseError(f"its {change}")
            max_time = test.options.max_time or self._settings.max_time
            reading = Sampling(subject, max_time).take()
        except WorkerFault:
            raise
        except CaseError as error:
            self._causes[result.id] = f"in a fresh process, {error}"
            return result
        measurement = dataclasses.replace(
            known, readings=PackedReadings([*known.readings, reading])
        )
        return dataclasses.replace(result, measurement=measurement)

    def _concluded(self, result: Result, estimate: Estimate | None) -> Result:
        assert result.measurement
        assert result.tolerance_pct is not None
        rule = Rule(result.tolerance_pct)
        processes = len(result.measurement.readings)
        if processes < self._settings.processes and result.id in self._causes:
            note = f"measured in {processes} of {self._settings.processes} processes"
            notes = (*result.notes, f"{note}: {self._causes[result.id]}")
            result = dataclasses.replace(result, notes=notes)
        if estimate is None:
            return result
        result = judged(result, estimate, rule, can_confirm=not result.origin.only_here)
        return accepted(result, estimate, rule)
