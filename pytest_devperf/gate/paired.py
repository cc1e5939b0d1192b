"""Judging a case against another version of itself, with the two taking turns."""

import contextlib
import dataclasses
import math
from collections.abc import Callable

from ..errors import CaseError, Infeasible
from ..measure.prepared import PreparedCase, Request
from ..records.baseline import Baseline
from ..records.measurement import Measurement
from ..records.packing import PackedReadings
from ..records.readings import Reading
from ..records.result import Result
from ..stats.decision import Rule
from ..stats.fitting import fit
from ..stats.paired import launch_offset
from ..units import significant
from ..workers.group import Target, WorkerFault
from ..workers.pool import Pool
from ..workers.remote import Absent, remote_case
from .case_run import CaseRun
from .gate import Gate, NoSecondOpinion, failed_for
from .judgement import judged
from .sampling import Sampling
from .settings import Settings
from .shortfalls import below_floor
from .turns import Turns

_PAIRS_KEPT = 6  # further ones are seldom needed, and each holds two copies of torch


class PairedGate(Gate):
    def __init__(
        self, settings: Settings, pool: Pool, head: Callable[[], Target], base: Callable[[], Target]
    ) -> None:
        super().__init__(settings, pool, head)
        self._base = base
        self._works_at_base: str | None = None  # the id of the latest case that does

    def _ran_before(self, trial: CaseRun) -> bool:
        return self._works_at_base == trial.id

    def _judge(self, trial: CaseRun) -> Result:
        max_time = self._max_time(trial)
        with contextlib.ExitStack() as stack:
            base, absence = self._open_base(trial, stack)
            # A case that has become too slow for its budget has regressed, and is not skipped.
            request = (
                Request(batch_calls=base.description.batch_calls)
                if base
                else Request(call_limit=max_time)
            )
            head = stack.enter_context(trial.case.prepared(request))
            if base and (
                change := head.description.signature.difference(base.description.signature)
            ):
                base, absence = None, f"not compared with {self._base().label}: its {change}"
            if base is None:
                reading = Sampling(head, max_time).take()
                result = self._measured(trial, head, [reading], absence)
            else:
                result = self._compared(trial, base, head)
            return self._profiled(self._with_shortfalls(trial, result), head)

    def _open_base(
        self, trial: CaseRun, stack: contextlib.ExitStack
    ) -> tuple[PreparedCase | None, str]:
        label = self._base().label
        if trial.origin.only_here:
            return None, f"not compared with {label}: {trial.origin.only_here}"
        crew = self._pool.crew(self._base(), 0, trial.origin.ranks)
        request = Request(call_limit=self._max_time(trial))
        try:
            base = stack.enter_context(remote_case(crew, trial.origin, request, 3 * trial.age()))
        except Absent as error:
            return None, f"{label} {error}"
        except WorkerFault:
            raise
        except CaseError as error:
            skipped = isinstance(error, Infeasible)
            return None, f"it {'is skipped' if skipped else 'fails'} in {label}: {error}"
        self._works_at_base = trial.id
        return base, ""

    def _measured(
        self, trial: CaseRun, head: PreparedCase, readings: list[Reading], reason: str = ""
    ) -> Result:
        return trial.result(
            "new",
            reason,
            measurement=Measurement(head.description, PackedReadings(readings), head.details()),
            limit=trial.limit(head.description),
            tolerance_pct=self._settings.tolerance_for(trial.options.tolerance),
            notes=head.description.notes,
        )

    def _compared(self, trial: CaseRun, base: PreparedCase, head: PreparedCase) -> Result:
        rule = Rule(self._settings.tolerance_for(trial.options.tolerance), self.case_count)
        offset = launch_offset(base.description, trial.origin.device)
        turns, notes = Turns(rule, self._max_time(trial), offset), []
        calls = base.description.batch_calls
        turns.take(base, head, self._is_running(trial, 1))
        try:
            while rule.needs_another_process(turns.estimate):
                slot = len(turns.head)
                for side in (self._base(), self._head()):  # so that they start side by side
                    self._pool.crew(side, slot, trial.origin.ranks)
                with (
                    self._fresh(trial, self._base(), slot, base, calls) as fresh_base,
                    self._fresh(trial, self._head(), slot, head, calls) as fresh_head,
                ):
                    turns.take(fresh_base, fresh_head, self._is_running(trial, slot + 1))
        except (NoSecondOpinion, WorkerFault) as error:
            where = "in place" if len(turns.head) == 1 else "on fewer pairs than wanted"
            notes.append(f"judged {where}: {error}")
        for slot in range(_PAIRS_KEPT, len(turns.head) + 1):
            for side in (self._base(), self._head()):
                self._pool.release(side, slot, trial.origin.ranks)
        result = self._measured(trial, head, turns.head)
        estimate = turns.estimate
        other = Measurement(base.description, PackedReadings(turns.base), base.details())
        result = dataclasses.replace(
            result,
            baseline=_base_beside(result, other, estimate.loss),
            other_side=other,
            notes=(*result.notes, *notes),
        )
        return judged(result, estimate, rule, can_confirm=not notes)

    def _with_shortfalls(self, trial: CaseRun, result: Result) -> Result:
        assert result.measurement
        assert result.limit
        limit = result.limit
        floor, readings = trial.options.min_utilization, result.measurement.readings
        result = failed_for(result, self._memory_growth(trial, result))
        return failed_for(result, below_floor(floor, result.work, limit, readings))


def _base_beside(head: Result, base: Measurement, loss: float) -> Baseline:
    """Its figures for the machine's state that the head's stand for.

    On a machine with two speeds, the base's own median could land on the other.
    """
    assert head.measurement
    assert head.limit
    seconds = head.measurement.seconds / math.exp(loss)
    utilization = base.description.work.utilization(seconds, head.limit.gbps)
    return dataclasses.replace(
        fit(base, head.limit),
        latency_us=significant(seconds * 1e6),
        utilization_pct=significant(utilization, 4),
    )
