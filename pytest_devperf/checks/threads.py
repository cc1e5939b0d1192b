"""The `threads` check: whether importing the code now lowers torch's thread count.

Tests start with --devperf-threads whatever was imported, so no timing would show it.
"""

from typing import TYPE_CHECKING

from ..records.finding import Finding
from ..records.observation import Observation
from ..stats import parameters as params
from ..units import counted
from .check import Check
from .evidence import Evidence

if TYPE_CHECKING:
    from ..observing.subject import Subject


class Threads(Check):
    name = "threads"
    default = "cpu"

    def observe(self, subject: "Subject") -> Observation | None:
        return subject.conditions.imported_threads

    def judge(self, evidence: Evidence) -> Finding | None:
        compared = evidence.observed("threads", "count")
        if not compared:
            return None
        before, seen = compared
        # The first process has imported every test file, and the others only those that measure.
        now = max(seen, key=lambda each: each.figures["count"])
        old = int(before["count"])
        new = int(now.figures["count"])
        figures: dict[str, float] = {"baseline_threads": old, "threads": new}
        reason = f"threads: the imports leave torch {counted(new, 'thread')}, and left it {old}"
        if new >= min(old, now.figures["cores"]):  # a smaller machine has fewer threads too
            was_lowered = old < min(new, before["cores"])
            return self.finding("improved" if was_lowered else "pass", reason, figures)
        if "count" in now.remarks:
            reason += f"; {now.remarks['count']} sets that"
        settled = evidence.processes >= params.WITNESSES
        return self.finding("regressed", reason, figures, settled, old / new)
