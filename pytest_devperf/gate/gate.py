"""What stored-baseline runs and paired runs share."""

import abc
import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from pathlib import Path

from ..errors import CaseError, Infeasible, InputError, OutOfMemory, Unsupported, first_line
from ..files.writing import safe_name
from ..measure import tracers
from ..measure.prepared import PreparedCase, Request
from ..records.result import Result
from ..workers.group import Target, WorkerFault
from ..workers.pool import Pool
from ..workers.remote import Absent, remote_case
from .case_run import CaseRun
from .settings import Settings
from .shortfalls import memory_growth

_MOST_BY_CHEAP_WRITES = 300  # percent; a higher utilization needs another explanation


class NoSecondOpinion(Exception):
    """A fresh process couldn't measure the case. The message says why."""


class Gate(abc.ABC):
    def __init__(self, settings: Settings, pool: Pool, head: Callable[[], Target]) -> None:
        self._settings, self._pool, self._head = settings, pool, head
        self.case_count = 1  # the more cases a run has, the surer each failure must be

    def run(self, trial: CaseRun, keep: Callable[[Result], None]) -> None:
        """Judge the case. What its own code raises is kept as an error, and raised again."""
        try:
            keep(_with_remarks(self._judge(trial)))
        except CaseError as error:
            keep(self._not_measured(trial, error))
        except Exception as error:
            keep(trial.result("error", f"it raised {first_line(error)}"))
            raise

    @abc.abstractmethod
    def _judge(self, trial: CaseRun) -> Result: ...

    @abc.abstractmethod
    def _ran_before(self, trial: CaseRun) -> bool:
        """Whether the case is known to have worked, so that it must not be skipped now."""

    def _max_time(self, trial: CaseRun) -> float:
        return trial.options.max_time or self._settings.max_time

    def _is_running(self, trial: CaseRun, slot: int) -> bool:
        """Starting a process takes seconds, so more samples are worth a try first."""
        return self._pool.has(self._head(), slot, trial.origin.ranks)

    def _memory_growth(self, trial: CaseRun, result: Result) -> str:
        own = trial.options.memory_tolerance
        tolerance = self._settings.memory_tolerance if own is None else own
        if not (result.baseline and result.measurement):
            return ""
        return memory_growth(result.baseline, result.measurement.description.trace, tolerance)

    def _not_measured(self, trial: CaseRun, error: CaseError) -> Result:
        lacking = isinstance(error, Unsupported | OutOfMemory)
        if lacking and self._ran_before(trial):
            return trial.result("error", f"it ran before, but {error}", row_error=error.row_error)
        skipped = isinstance(error, Infeasible)
        return trial.result(
            "skipped" if skipped else "error", str(error), row_error=error.row_error
        )

    @contextlib.contextmanager
    def _fresh(
        self,
        trial: CaseRun,
        side: Target,
        slot: int,
        like: PreparedCase,
        batch_calls: int | None = None,
    ) -> Iterator[PreparedCase]:
        """The same case in a process that hasn't measured it yet."""
        if trial.origin.only_here:
            raise NoSecondOpinion(trial.origin.only_here)
        try:
            crew = self._pool.crew(side, slot, trial.origin.ranks)
            request = Request(thorough=False, batch_calls=batch_calls)
            with remote_case(crew, trial.origin, request, 3 * trial.age()) as subject:
                signature = subject.description.signature
                if difference := signature.difference(like.description.signature):
                    raise NoSecondOpinion(f"in {side.label} its {difference}")
                yield subject
        except Absent as error:
            raise NoSecondOpinion(f"{side.label} {error}") from None
        except WorkerFault as error:
            raise NoSecondOpinion(error.row_error) from None
        except CaseError as error:
            raise NoSecondOpinion(f"in {side.label}, {error}") from None

    def _profiled(self, result: Result, subject: PreparedCase) -> Result:
        if result.verdict != "regressed" or not self._settings.profile:
            return result
        name = safe_name(f"{result.origin.key}@{result.origin.device}")
        path = Path(self._settings.profile, f"{name}.trace.json")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            subject.save_profile(str(path))
            note = f"profile: {path}"
        except (OSError, RuntimeError, InputError, CaseError) as error:
            note = f"no profile was saved: {first_line(error)}"
        return dataclasses.replace(result, notes=(*result.notes, note))


def failed_for(result: Result, shortfall: str) -> Result:
    """The result with one more reason to fail, if there is one."""
    if not shortfall:
        return result
    reason = f"{shortfall}; {result.reason}" if result.verdict == "regressed" else shortfall
    return dataclasses.replace(result, verdict="regressed", reason=reason)


def _with_remarks(result: Result) -> Result:
    assert result.measurement
    notes = (*result.notes, *result.measurement.details.get("notes", ()), *_suspicions(result))
    if tracer := tracers.active_tracer():
        warning = (
            f"warning: a tracer ({tracer}) slows Python code, so these timings are spoilt and "
            "can't become baselines. Run without it, as with --no-cov"
        )
        return dataclasses.replace(result, notes=(warning, *notes), recordable=False)
    return dataclasses.replace(result, notes=notes)


def _suspicions(result: Result) -> Iterator[str]:
    assert result.measurement
    assert result.limit
    work, utilization = result.work, result.utilizations()[0] or 0
    if utilization > 100 and result.measurement.description.signature.cache == "cold":
        cause = f"It moves fewer bytes than were counted, or {result.limit.gbps:g} GB/s is too low"
        reading = utilization * work.read_bytes / work.total_bytes
        if reading <= 100 and utilization <= _MOST_BY_CHEAP_WRITES:
            cause = "Writes in place, or to memory that stays cached, cost less than the limit's do"
        yield f"suspicious: utilization is over 100% with a cold cache. {cause}"
