"""The `overlap` check: whether a pipeline gains less over running its steps in series.

A pipeline can keep its time and still lose its overlap, if its steps got faster meanwhile.
"""

from typing import TYPE_CHECKING

from ...records.finding import Finding
from ...stats import parameters as params
from ..evidence import Evidence
from .check import Check

if TYPE_CHECKING:
    from ...calls.options import CaseOptions


class OverlapCheck(Check):
    name = "overlap"
    default = "by keyword"

    def needs_samples(self, options: "CaseOptions") -> bool:
        return options.is_pipeline

    def judge(self, evidence: Evidence) -> Finding | None:
        baseline = evidence.baseline
        tolerance = evidence.criteria.tolerance_pct
        speedups = evidence.measurement.readings.speedups
        if not (baseline and baseline.speedup and speedups):
            return None
        before = baseline.speedup
        now = max(speedups)
        base = evidence.other_side
        if base:
            before = min(base.readings.speedups)
            tolerance *= 2  # the serial runs don't take turns
        allowed = max(tolerance / 100, params.CLEAR_Z * baseline.spread)
        old, new = (round(100 * (1 - 1 / speedup), 1) + 0.0 for speedup in (before, now))
        figures = {"baseline_overlap_pct": old, "overlap_pct": new}
        if now >= before * (1 - allowed):
            return self.finding("pass", f"its overlap is {new:g}%, and was {old:g}%", figures)
        reason = f"its overlap fell from {old:g}% to {new:g}% at best"
        settled = evidence.processes >= params.MEDIAN_PROCESSES
        return self.finding("regressed", reason, figures, settled, before / now)
