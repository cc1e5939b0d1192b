"""The outcome of a whole pytest run."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from .finding import VERDICTS, Verdict
from .result import Result


@dataclass(frozen=True)
class Run:
    """The results of one pytest run, with all else that its reports need."""

    started: str  # ISO 8601, with the time zone
    environment: dict[str, Any]
    results: tuple[Result, ...]
    gone: tuple[str, ...] = ()  # cases that have a baseline, and no test any more
    updated: bool = False  # an update of all cases ran to its end, with nothing left out
    pruned: bool = False
    interrupted: bool = False
    notes: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()  # the options that a command must repeat to measure alike
    selection: tuple[str, ...] = ()  # the arguments that selected this run's tests
    record_file: str = ""  # the name of the file that its record was written to

    def __post_init__(self) -> None:
        if datetime.fromisoformat(self.started).tzinfo is None:
            raise ValueError("started needs its time zone")

    def worst_first(self) -> list[Result]:
        by_change = sorted(self.results, key=lambda r: r.change_pct or 0)
        return sorted(by_change, key=_urgency)

    def counts(self) -> dict[Verdict, int]:
        verdicts = [result.verdict for result in self.results]
        return {verdict: verdicts.count(verdict) for verdict in VERDICTS if verdict in verdicts}


def _urgency(result: Result) -> tuple[bool, int, bool]:
    fails = result.lacks_a_verdict or result.verdict in ("error", "regressed")
    fails = fails and not result.accepted
    return not fails, VERDICTS.index(result.verdict), not result.not_recorded
