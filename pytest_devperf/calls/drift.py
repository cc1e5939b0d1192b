"""Verifying that a late call still does the work of an early one."""

from collections.abc import Callable
from typing import Any, NamedTuple

from ..compat.torch_internals import compilations
from ..errors import as_repeat
from ..records.measurement import CallSummary
from ..stats import parameters as params
from ..units import MOST_BLAMED, format_size
from .first_call import FirstCall, Repeater, spent_in
from .randomness import Randomness
from .result_summary import ResultSummary
from .state.changes import Cell
from .state.holders import Entries, Items
from .state.reach import Reach

_NOTABLE_SLOWING = 1.15  # beyond a quiet machine's noise, so it is worth a look
_SAME_BYTES = 256  # temporary scalars differ from call to call
_SAME_SHARE = 0.02  # and so do sizes that depend on the data
# One late call that is like the early one is enough. Either may be a periodic exception, so we
# look for one among this many.
_CHEAP_TRIES = 100
_SLOW_TRIES = 10  # fewer, where each takes long
_FEW_COMPILES = 4  # trying lazy initialization, or a shape that turns dynamic, causes one each
_FIX = (
    "Give each call the same input: pass data and not an iterator, keep state in an argument or "
    "an attribute, or reset it in devperf.configure(setup=...)"
)


class _Observed(NamedTuple):
    summary: CallSummary | None
    outcome: ResultSummary
    spent: set[str]  # the paths of iterators that were used up both before and after the call


class DriftCheck:
    """Compares calls after the warm-up and after the sampling, with the same random numbers."""

    def __init__(
        self,
        first: FirstCall,
        one_call: Repeater,
        summarize: Callable[[Callable[[], object]], CallSummary | None],
        is_cheap: bool = False,
    ) -> None:
        """It makes the early call. Unless calls are cheap, it makes late ones only on a hint."""
        self._first = first
        self._one_call = one_call
        self._device = first.conditions.device
        self._summarize = summarize
        self._on_any_rank = first.conditions.on_any_rank
        self._has_iterators = bool(first.reach.iterators)
        self._is_cheap = is_cheap
        self._early = self._observe()

    def verdict(self, slowing: float = 1.0) -> str:
        """Why the samples don't show the user's call, or nothing. `slowing` is late over early."""
        compiles = compilations() - self._first.compilations
        if self._on_any_rank(max(compiles.values(), default=0) > _FEW_COMPILES):
            return (
                "repeats don't do the first call's work: torch.compile compiles them again, as it "
                "does if the first call creates state. Call it once before you measure it"
            )
        causes = self._unrestored()
        problem, has_run_out = self._lasting_problem(self._tries(causes, slowing))
        if has_run_out:  # the problem names its cause itself
            causes = []
        if not problem and slowing > params.GROSS_RATIO:
            causes = self._unrestored(grown=True)
            problem = f"late calls take {slowing:.1f} times as long as early ones" if causes else ""
        if not problem:
            return ""
        culprit = ""
        if causes:
            culprit = f" Calls change {', '.join(causes[:MOST_BLAMED])}, which we can't put back."
        return f"repeats don't do the first call's work: {problem}.{culprit} {_FIX}"

    def _tries(self, causes: list[str], slowing: float) -> int:
        if self._is_cheap:
            return _CHEAP_TRIES
        changed = self._early.outcome.difference(self._first.state.outcome, coarse=True)
        hinted = causes or changed or self._has_iterators or slowing > _NOTABLE_SLOWING
        return _SLOW_TRIES if self._on_any_rank(hinted) else 0

    def _lasting_problem(self, tries: int) -> tuple[str, bool]:
        """That of the last try, if each one has a problem; and whether an iterator has run out."""
        problem = ""
        has_run_out = False
        for _ in range(tries):
            late = self._observe()
            problem = self._problem(late)
            if not self._on_any_rank(problem):
                return "", False
            has_run_out = bool(late.spent - self._first.spent)
            problem = problem or "its work changes from call to call on another rank"
        return problem, has_run_out

    def _observe(self) -> _Observed:
        results: list[Any] = []
        generators = self._first.reach.generators
        with as_repeat(), Randomness(self._device, generators).kept():
            work = self._one_call(results.append)
            spent = spent_in(Reach.of(self._first.call)) if self._has_iterators else set()
            self._first.state.randomness.restore()
            summary = self._summarize(work)
            self._device.synchronize()
        if spent:  # the call may have replaced one that it found spent
            spent &= spent_in(Reach.of(self._first.call))
        return _Observed(summary, ResultSummary.of(results[0]), spent)

    def _problem(self, late: _Observed) -> str:
        spent = sorted(late.spent - self._first.spent)
        if spent:
            return f"{spent[0] or 'an iterator'} has run out"
        change = _work_difference(self._early.summary, late.summary)
        if change:
            return change
        # A result that goes on changing comes from a live source. One that changed once doesn't.
        settled = not late.outcome.difference(self._early.outcome)
        operators = late.summary.operators if late.summary else {}
        uninitialized = any("empty" in name for name in operators)
        if settled and not (uninitialized or self._has_iterators):
            change = late.outcome.difference(self._first.state.outcome, coarse=True)
            return f"they return {change}" if change else ""
        return ""

    def _unrestored(self, grown: bool = False) -> list[str]:
        """The paths of what has changed and isn't restored; or only of containers that grew."""
        restored = self._first.state.changes.places
        cells = [c for c in self._first.state.snapshot.changed_cells() if c.place not in restored]
        paths = [cell.holder.path for cell in cells if _is_container(cell)]
        if not grown:
            paths += [cell.path for cell in cells if not _is_container(cell)]
        return list(dict.fromkeys(paths))


def _is_container(cell: Cell) -> bool:
    return type(cell.after) is Items or type(cell.holder) is Entries


def _work_difference(early: CallSummary | None, late: CallSummary | None) -> str:
    if early is None or late is None:
        return ""
    before, now = (sum(each.operators.values()) for each in (early, late))
    if before != now:
        return f"a late call runs {now} operators, and an early one ran {before}"
    old = early.allocated_bytes
    new = late.allocated_bytes
    if abs(new - old) > _SAME_BYTES + _SAME_SHARE * old:
        return f"a late call allocates {format_size(new)}, and an early one {format_size(old)}"
    return ""
