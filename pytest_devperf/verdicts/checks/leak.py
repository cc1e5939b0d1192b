"""The `leak` check: whether each call keeps memory that the baseline's didn't."""

from ...records.finding import Finding
from ...stats import parameters as params
from ...units import format_size
from ..evidence import Evidence
from .check import Check, size_growth

_FACTOR = 2.0  # over a baseline that leaks too


class LeakCheck(Check):
    name = "leak"
    is_counted = True

    def judge(self, evidence: Evidence) -> Finding | None:
        compared = evidence.before_and_now(lambda each: each.leak)
        if not compared:
            return None
        before, seen = compared
        least = min(seen, key=lambda each: each.bytes)
        old = before.bytes
        new = least.bytes
        figures = {"baseline_bytes_per_call": old, "bytes_per_call": new}
        reason = f"leak: each call keeps {format_size(new) if new else 'nothing'}"
        reason += f", and kept {format_size(old) if old else 'none'}"
        allowed = _FACTOR * old + params.LEAST_LEAK_BYTES if old else 0
        if new > allowed:
            reason += f": {least.where}"
            is_exact = bool(evidence.criteria.target)
            settled = is_exact or evidence.processes >= params.AGREEING_PROCESSES
            return self.finding("regressed", reason, figures, settled, size_growth(old, new))
        return self.finding("improved" if _FACTOR * new < old else "pass", reason, figures)
