"""What to do next. It differs with where it is read."""

import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..records.acceptance import trailer_for
from ..records.result import Result
from ..records.run import Run
from ..units import MOST_BLAMED, MOST_LISTED, counted
from .lines import WIDTH, fitted

_AIMS = {"regressed": "accept the regressions", "improved": "keep the gains"}
_AIMS |= {"new": "record the new cases"}


class NextStep(NamedTuple):
    aim: str
    typed: tuple[str, ...] = ()  # the lines to type or paste

    def __str__(self) -> str:
        return f"{self.aim}: " + "\n".join(self.typed) if self.typed else self.aim

    def lines(self) -> Iterator[str]:
        """What is typed stays whole, so that it can be copied."""
        if len(str(self)) <= WIDTH and len(self.typed) < 2:
            yield str(self)
            return
        yield from fitted(f"{self.aim}:" if self.typed else self.aim)
        yield from (f"  {line}" for line in self.typed)


def command(*arguments: str) -> str:
    return shlex.join(["pytest", *arguments])


def accepting(results: Sequence[Result]) -> NextStep:
    """For the failures of a paired run."""
    trailers = (trailer_for(r.origin.key, r.needed_factor or 1, bool(r.timed)) for r in results)
    return NextStep("If it is meant, end a commit's message with", tuple(dict.fromkeys(trailers)))


def next_steps(run: Run, here: bool = True, elsewhere: bool = False) -> Iterator[NextStep]:
    """For a reader who is `here`, on the machine that has measured, or `elsewhere`, or either."""
    failing = [r for r in run.results if r.failures and not (r.recorded or r.accepted)]
    if "against" not in run.environment:
        yield from _recording_steps(run, here, elsewhere)
    acceptable = [result for result in failing if result.other_side and result.needed_factor]
    if acceptable:
        yield accepting(acceptable[:MOST_LISTED])


def _recording_steps(run: Run, here: bool, elsewhere: bool) -> Iterator[NextStep]:
    recorded = sum(result.recorded for result in run.results)
    if recorded:
        yield NextStep(f"Recorded {counted(recorded, 'baseline')}. Commit the baselines folder.")
    elif run.updated:
        yield NextStep("No baseline needed a change.")
    waiting = [r for r in run.results if r.recordable and not (r.recorded or run.updated)]
    is_counted = all(result.origin.target for result in run.results)  # alike on any machine
    aims = {verdict: [r for r in waiting if r.verdict == verdict] for verdict in _AIMS}
    for verdict, chosen in aims.items():
        flag = "--devperf-update" if verdict == "regressed" else f"--devperf-update-only={verdict}"
        if chosen and (here or is_counted):
            again = command(flag, *run.arguments, *_selection(chosen, run))
            yield NextStep(f"To {_AIMS[verdict]}", (again,))
    if elsewhere and not is_counted and any(aims.values()):
        record = "download this run's record" if run.record_file else "get --devperf-json's file"
        accept = shlex.join(["devperf", "accept", run.record_file or "RUN.json"])
        yield NextStep(f"To make these the runner's baselines, {record} and run", (accept,))
    if run.gone and not run.pruned:
        prune = command("--devperf-prune", *run.arguments, *run.selection)
        where = "" if here or is_counted else ", run this on the runner"
        yield NextStep(f"To drop their baselines{where}", (prune,))


def _selection(results: list[Result], run: Run) -> list[str]:
    """The tests themselves if they are few, or else all that this run selected."""
    selectors = list(dict.fromkeys(result.origin.selector for result in results))
    combinable = len(selectors) == 1 or all(len(selector) == 1 for selector in selectors)
    if len(selectors) <= MOST_BLAMED and combinable:
        return [argument for selector in selectors for argument in selector]
    return list(run.selection)
