"""Judging a case against its stored baseline."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass, field

from ..measure.prepared import PreparedCase, Request
from ..records.baseline import Baseline
from ..records.measurement import CaseInfo, Measurement, PeakBandwidth
from ..records.packing import PackedReadings
from ..records.readings import Reading
from ..records.result import Result
from ..stats.decision import Rule
from ..stats.estimate import Estimate
from ..stats.stored import estimate_of
from ..store.baselines import BaselineStore
from ..workers.group import Target
from ..workers.pool import Pool
from .case_run import CaseRun
from .gate import Gate, NoSecondOpinion, failed_for
from .judgement import accepted, judged
from .sampling import Sampling
from .settings import Settings
from .shortfalls import below_floor, lost_overlap

# A process has an offset of its own, which more of its samples can't remove.
_USEFUL_SECONDS, _SECONDS_TO_SAVE_A_START = 0.25, 1.0
_FIRST_LOOK_BLOCKS = 4
_SHARE_FOR_WAITING, _SHARE_FOR_A_SUSPECT = 0.1, 0.2  # of the budget, on a disturbed machine
_FLOOR_PROCESSES = 3


@dataclass
class _Hearing:
    """The evidence on one case so far."""

    baseline: Baseline | None  # None if there is nothing to compare with
    rule: Rule
    subject: PreparedCase
    misses_floor: Callable[[list[Reading]], str]
    readings: list[Reading] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    can_confirm: bool = True

    def estimate(self, *unfinished: Reading) -> Estimate:
        assert self.baseline
        return estimate_of(self.baseline, self.subject.description, [*self.readings, *unfinished])

    def lost_overlap(self) -> str:
        if self.baseline is None:
            return ""
        return lost_overlap(self.baseline, self.readings, self.rule.tolerance_pct)


class StoredGate(Gate):
    def __init__(
        self, settings: Settings, pool: Pool, head: Callable[[], Target], store: BaselineStore
    ) -> None:
        super().__init__(settings, pool, head)
        self._store = store

    def _stored(self, trial: CaseRun) -> Baseline | None:
        return self._store.entries(trial.origin.device_class).get(trial.origin.key)

    def _ran_before(self, trial: CaseRun) -> bool:
        return self._stored(trial) is not None

    def _judge(self, trial: CaseRun) -> Result:
        stored, max_time = self._stored(trial), self._max_time(trial)
        # A case that has become too slow for its budget has regressed, and must not be skipped.
        limitless = stored is not None and stored.seconds <= max_time
        with trial.case.prepared(Request(call_limit=None if limitless else max_time)) as subject:
            description = subject.description
            change = description.signature.difference(stored.signature) if stored else ""
            baseline = None if change else stored
            shown, held = self._limits(trial, description, baseline)
            floor = trial.options.min_utilization
            hearing = _Hearing(
                baseline,
                Rule(self._settings.tolerance_for(trial.options.tolerance), self.case_count),
                subject,
                lambda readings: below_floor(floor, description.work, held, readings),
            )
            self._hear(trial, hearing)
            result = trial.result(
                "new",
                f"its {change}" if change else "it has no baseline on this device class",
                measurement=Measurement(
                    description, PackedReadings(hearing.readings), subject.details()
                ),
                limit=shown,
                baseline=baseline,
                tolerance_pct=hearing.rule.tolerance_pct,
                notes=(*description.notes, *hearing.notes),
                recordable=True,
            )
            return self._profiled(self._concluded(trial, result, hearing), subject)

    def _limits(
        self, trial: CaseRun, description: CaseInfo, baseline: Baseline | None
    ) -> tuple[PeakBandwidth, PeakBandwidth]:
        """The limit for the row, and the one for `min_utilization`."""
        if baseline is None or self._settings.accepts_drops:
            return (trial.limit(description),) * 2
        return self._settings.given_limit(description.work) or baseline.limit, baseline.limit

    def _hear(self, trial: CaseRun, hearing: _Hearing) -> None:
        hearing.can_confirm = not trial.origin.only_here
        self._sample(trial, hearing, hearing.subject)
        try:
            while self._needs_another_process(hearing):
                slot = len(hearing.readings)
                with self._fresh(trial, self._head(), slot, hearing.subject) as subject:
                    self._sample(trial, hearing, subject)
        except NoSecondOpinion as error:
            where = "in place" if len(hearing.readings) == 1 else "on fewer processes than wanted"
            hearing.can_confirm = False
            hearing.notes.append(f"judged {where}: {error}")

    def _sample(self, trial: CaseRun, hearing: _Hearing, subject: PreparedCase) -> None:
        max_time = self._max_time(trial)
        sampling = Sampling(subject, max_time)
        if hearing.baseline is None or self._settings.accepts_drops:
            hearing.readings.append(sampling.take())
            return
        sampling.take(_FIRST_LOOK_BLOCKS)
        next_is_running = self._is_running(trial, len(hearing.readings) + 1)
        while not sampling.exhausted:
            estimate = hearing.estimate(sampling.reading)
            patience = _patience(hearing.rule, estimate, max_time, next_is_running)
            if hearing.rule.is_clear(estimate) or sampling.spent > patience:
                break
            sampling.take(max(3, len(sampling.reading) // 4))
        hearing.readings.append(sampling.reading)

    def _needs_another_process(self, hearing: _Hearing) -> bool:
        if hearing.misses_floor(hearing.readings):
            return len(hearing.readings) < _FLOOR_PROCESSES
        if hearing.baseline is None or self._settings.accepts_drops:
            return False
        if hearing.lost_overlap() and len(hearing.readings) < _FLOOR_PROCESSES:
            return True
        return hearing.rule.needs_another_process(hearing.estimate())

    def _concluded(self, trial: CaseRun, result: Result, hearing: _Hearing) -> Result:
        if hearing.baseline:
            estimate = hearing.estimate()
            result = judged(result, estimate, hearing.rule, hearing.can_confirm)
            if self._settings.accepts_drops:
                result = accepted(result, estimate, hearing.rule)
        for shortfall in filter(None, [self._memory_growth(trial, result), hearing.lost_overlap()]):
            result = dataclasses.replace(result, outgrown=True)
            if not self._settings.accepts_drops:
                result = failed_for(result, shortfall)
        if shortfall := hearing.misses_floor(hearing.readings):
            return dataclasses.replace(failed_for(result, shortfall), recordable=False)
        return result


def _patience(rule: Rule, estimate: Estimate, max_time: float, next_is_running: bool) -> float:
    """For how many seconds one process samples a case that isn't clear."""
    seconds = [_USEFUL_SECONDS]
    if rule.may_pass(estimate) and not next_is_running:
        seconds.append(_SECONDS_TO_SAVE_A_START)
    if estimate.disturbed:
        seconds.append(max_time * _SHARE_FOR_WAITING)
    if rule.needs_a_calmer_machine(estimate):
        seconds.append(max_time * _SHARE_FOR_A_SUSPECT)
    return max(seconds)
