"""Judging the cases of a live run: each first in its test, and the unclear ones in later passes."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..calls import frames
from ..cases.case import Case
from ..errors import CaseError, Infeasible, OutOfMemory, Unsupported, first_line
from ..records.finding import NO_BASELINE, Verdict
from ..records.origin import Origin
from ..records.result import Result
from ..units import counted
from ..verdicts.baselines.store import BaselineStore
from .case_run import CaseCount, CaseRun
from .confirming_runs import Progress, Workers, run_pass
from .sources.old_code import OldCodeFinder
from .sources.paired import PairedSource
from .sources.stored import StoredSource
from .sources.variants import Base
from .trial import Source, Trial
from .virtual_faults import with_virtual_cause
from .workers.remote import RemoteCase


@dataclass(frozen=True)
class Gate:
    """Picks each case's source of evidence, and has it judged. It records nothing."""

    store: BaselineStore
    count: CaseCount
    head: Workers
    base: Base | None = None  # in a paired run
    absence: Callable[[Origin], str] = lambda origin: NO_BASELINE  # for a case without an entry
    repository: OldCodeFinder | None = None  # which has the code that entries were recorded from

    def begin(self, run: CaseRun, case: Case, keep: Callable[[Result], None]) -> Trial | None:
        """Measure the case in its test. There is no trial if that fails.

        What the case's own code raises is kept as an error, and raised again.
        """
        source = None
        try:
            source = self._source(run)
            with case.prepared(source.request) as prepared:
                trial = Trial(run, source, self.head)
                is_remote = isinstance(prepared, RemoteCase)
                minds_a_tracer = not (is_remote or run.settings.target)
                trial.begin(prepared, frames.active_tracer() if minds_a_tracer else "")
        except CaseError as error:
            keep(_not_measured(run, case, error, _ran_before(source)))
            return None
        except Exception as error:
            reason = f"it raised {first_line(error)}"
            result = run.result(case.work, "error", reason, ran_before=_ran_before(source))
            explained = with_virtual_cause(result, error)
            keep(explained or result)
            if not explained:
                raise
            return None
        except BaseException:  # Ctrl-C must not wait for the base's test
            self.head.pool.interrupt()
            raise
        finally:
            if self.base:
                self._finish_at_base(self.base, run.origin)
        keep(trial.result)
        return trial

    def confirm(self, trials: Sequence[Trial], write: Callable[[str], None]) -> None:
        """Settle the trials. This process must hold no fixture meanwhile."""
        unclear = counted(sum(not trial.settled for trial in trials), "case")
        progress = Progress(write, f"measuring {unclear} again in fresh processes")
        for slot in itertools.count(1):
            for trial in trials:
                if trial.wants_first_call:
                    trial.add_first_call()
            due = [trial for trial in trials if trial.wants_process]
            due = due or [trial for trial in trials if trial.wants_profiler]  # after all samples
            if not due:
                return
            run_pass(slot, due, self.head, progress, self._other_sides)

    def _other_sides(self) -> Sequence[Workers]:
        others = self.base or self.repository
        return others.sides if others else ()

    def _finish_at_base(self, base: Base, origin: Origin) -> None:
        for variant in base.variants:
            variant.finish_test()
            for options in variant.cases.get((origin.test, origin.device), ()):
                self.count.add(origin.test, options.name)

    def _source(self, run: CaseRun) -> Source:
        if self.base:
            return PairedSource(run, self.head, self.count.total, self.base)
        entries = self.store.entries(run.origin.device_class)
        cases = self.count.total
        return StoredSource(run, self.head, cases, entries, self.absence, self.repository)


def _ran_before(source: Source | None) -> bool:
    return bool(source and source.ran_before)


def _not_measured(run: CaseRun, case: Case, error: CaseError, ran_before: bool) -> Result:
    verdict: Verdict = "skipped" if isinstance(error, Infeasible) else "error"
    reason = str(error)
    if ran_before and isinstance(error, Unsupported | OutOfMemory):
        verdict = "error"
        reason = f"it ran before, but {error}"
    return run.result(case.work, verdict, reason, row_error=error.row_error, ran_before=ran_before)
