"""The `threads` check: whether importing the code now lowers torch's thread count.

Tests start with --devperf-threads whatever was imported, so no timing would show it.
"""

from ...records.finding import Finding
from ...stats import parameters as params
from ...units import counted
from ..evidence import Evidence
from .check import Check


class ThreadsCheck(Check):
    name = "threads"
    default = "cpu"

    def judge(self, evidence: Evidence) -> Finding | None:
        compared = evidence.before_and_now(lambda each: each.threads)
        if not compared:
            return None
        before, seen = compared
        # The first process has imported every test file, and the others only those that measure.
        now = max(seen, key=lambda each: each.count)
        old = before.count
        new = now.count
        figures: dict[str, float] = {"baseline_threads": old, "threads": new}
        reason = f"threads: the imports leave torch {counted(new, 'thread')}, and left it {old}"
        if new >= min(old, now.cores):  # a smaller machine has fewer threads too
            was_lowered = old < min(new, before.cores)
            return self.finding("improved" if was_lowered else "pass", reason, figures)
        if now.setter:
            reason += f"; {now.setter} sets that"
        settled = evidence.processes >= params.AGREEING_PROCESSES
        return self.finding("regressed", reason, figures, settled, old / new)
