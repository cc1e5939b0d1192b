"""The `memory` check: whether a call's peak memory has grown. One process is enough to tell."""

from ...records.finding import Finding
from ...stats import parameters as params
from ...units import format_size
from ..evidence import Evidence


def check(evidence: Evidence) -> Finding | None:
    tolerance = evidence.criteria.memory_tolerance_pct
    trace = evidence.measurement.description.trace
    if tolerance is None or not (trace and evidence.baseline and evidence.baseline.trace):
        return None
    before, now = evidence.baseline.trace.peak_bytes, trace.peak_bytes
    figures: dict[str, float] = {"baseline_peak_bytes": before, "peak_bytes": now}
    if now <= before * (1 + tolerance / 100) + params.MEMORY_SLACK_BYTES:
        reason = f"its peak memory is {format_size(now)}, and was {format_size(before)}"
        return Finding("memory", "pass", reason, figures)
    reason = f"its peak memory grew from {format_size(before)} to {format_size(now)}, "
    reason += f"by {format_size(now - before)}, beyond memory_tolerance={tolerance:g}"
    return Finding("memory", "regressed", reason, figures)
