"""Judging the cases of a live run."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from ..errors import CaseError, Infeasible, InputError, OutOfMemory, Unsupported, first_line
from ..files.writing import safe_name
from ..measure import tracers
from ..measure.prepared import PreparedCase
from ..records.result import Result
from ..store.baselines import BaselineStore
from .base import Base, Search
from .case_count import CaseCount
from .case_run import CaseRun
from .confirm import judge
from .fresh import FreshProcesses
from .locating import with_breakdown
from .paired import PairedSource
from .renames import Renames
from .stored import StoredSource

_MOST_BY_CHEAP_WRITES = 300  # percent; a higher utilization needs another explanation
_TRACER_WARNING = (
    "warning: a tracer ({}) slows Python code, so these timings are wrong and can't become "
    "baselines. Run without it, as with --no-cov"
)


@dataclass(frozen=True)
class Gate:
    """Prepares each case, picks its source of evidence, and has it judged. It records nothing."""

    store: BaselineStore
    count: CaseCount
    head: FreshProcesses
    base: Base | None = None  # in a paired run
    renames: Renames | None = None

    def run(self, run: CaseRun, keep: Callable[[Result], None]) -> None:
        """Judge the case. What its own code raises is kept as an error, and raised again."""
        source = None
        try:
            with contextlib.ExitStack() as stack:
                source = self._source(run, stack)
                case = stack.enter_context(run.case.prepared(source.request))
                unjudged = run.result("new", "", notes=case.description.notes, recordable=True)
                locate = functools.partial(source.located, case)
                result = judge(unjudged, source.evidence(case), locate)
                assert result.measurement
                if run.settings.records(result.verdict):
                    measurement = with_breakdown(result.measurement, case)
                    result = dataclasses.replace(result, measurement=measurement)
                assert result.measurement
                result = dataclasses.replace(
                    result, compute_limit=run.compute_limit(result.measurement)
                )
                result = self._with_notes(result, _saved_profile(run, result, case))
        except CaseError as error:
            result = _not_measured(run, error, ran_before=bool(source and source.ran_before))
        except Exception as error:
            keep(run.result("error", f"it raised {first_line(error)}"))
            raise
        keep(result)

    def _source(self, run: CaseRun, stack: contextlib.ExitStack) -> StoredSource | PairedSource:
        origin, cases = run.origin, self.count.total
        if self.base:
            return PairedSource(run, self.head, cases, Search(self.base, run, self.count, stack))
        return StoredSource(
            run, self.head, cases, self.store.entries(origin.device_class), self.renames
        )

    def _with_notes(self, result: Result, profile: list[str]) -> Result:
        assert result.measurement
        details = result.measurement.details.get("notes", ())
        notes = [*result.notes, *profile, *details, *_suspicions(result)]
        if tracer := tracers.active_tracer():
            notes.insert(0, _TRACER_WARNING.format(tracer))
        recordable = result.recordable and not (tracer or self.base)
        return dataclasses.replace(result, notes=tuple(notes), recordable=recordable)


def _not_measured(run: CaseRun, error: CaseError, ran_before: bool) -> Result:
    if ran_before and isinstance(error, Unsupported | OutOfMemory):
        return run.result("error", f"it ran before, but {error}", row_error=error.row_error)
    skipped = isinstance(error, Infeasible)
    return run.result("skipped" if skipped else "error", str(error), row_error=error.row_error)


def _saved_profile(run: CaseRun, result: Result, case: PreparedCase) -> list[str]:
    if result.verdict != "regressed" or not run.settings.profile:
        return []
    name = safe_name(f"{run.origin.key}@{run.origin.device}")
    path = Path(run.settings.profile, f"{name}.trace.json")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        case.save_profile(str(path))
    except (OSError, RuntimeError, InputError, CaseError) as error:
        return [f"no profile was saved: {first_line(error)}"]
    return [f"profile: {path}"]


def _suspicions(result: Result) -> Iterator[str]:
    assert result.measurement
    assert result.limit
    work, utilization = result.work, result.utilizations()[0] or 0
    if (description := result.measurement.description).only_views:
        yield "it returns views of its inputs, so it moves none of the bytes in its row"
    elif utilization > 100 and description.signature.cache == "cold":
        cause = f"It moves fewer bytes than were counted, or {result.limit.gbps:g} GB/s is too low"
        reading = utilization * work.read_bytes / work.total_bytes
        if reading <= 100 and utilization <= _MOST_BY_CHEAP_WRITES:
            cause = "Writes in place, or to memory that stays cached, cost less than the limit's do"
        yield f"suspicious: utilization is over 100% with a cold cache. {cause}"
