"""The `overlap` check: whether a pipeline gains less over running its steps in series.

A pipeline can keep its time and still lose its overlap, if its steps got faster meanwhile.
"""

from ...records.finding import Finding
from ...stats import parameters as params
from ..evidence import Evidence


def check(evidence: Evidence) -> Finding | None:
    baseline, tolerance = evidence.baseline, evidence.criteria.tolerance_pct
    if not (baseline and baseline.speedup and (speedups := evidence.measurement.readings.speedups)):
        return None
    before, now = baseline.speedup, max(speedups)
    if base := evidence.other_side:
        before = min(base.readings.speedups)
        tolerance *= params.PAIRED_OVERLAP_TOLERANCE
    allowed = max(tolerance, params.OVERLAP_Z * baseline.spread_pct) / 100
    old, new = (round(100 * (1 - 1 / speedup), 1) + 0.0 for speedup in (before, now))
    figures = {"baseline_overlap_pct": old, "overlap_pct": new}
    if now >= before * (1 - allowed):
        return Finding("overlap", "pass", f"its overlap is {new:g}%, and was {old:g}%", figures)
    reason = f"its overlap fell from {old:g}% to {new:g}% at best"
    settled = evidence.processes >= params.BEST_OF_PROCESSES
    return Finding("overlap", "regressed", reason, figures, settled)
