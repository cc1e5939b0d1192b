"""The checks beside a case's speed. Each returns why it fails, or nothing."""

import statistics
from collections.abc import Sequence

from ..records.baseline import Baseline
from ..records.measurement import PeakBandwidth, Trace
from ..records.readings import Reading, speedup_of
from ..records.row import Work
from ..units import KIB, format_size


def below_floor(
    floor: float | None, work: Work, limit: PeakBandwidth, readings: Sequence[Reading]
) -> str:
    """`min_utilization` is missed only if it is missed in every process."""
    if not floor:
        return ""
    if not work.total_bytes:
        return "min_utilization needs a byte count; state it with read_bytes= and write_bytes="
    seconds = min(
        statistics.median(sample for block in reading for sample in block.samples)
        for reading in readings
    )
    utilization = work.utilization(seconds, limit.gbps)
    if utilization >= floor:
        return ""
    return f"utilization is {utilization:.3g}% at best, below min_utilization={floor:g}"


def lost_overlap(baseline: Baseline, readings: Sequence[Reading], tolerance_pct: float) -> str:
    """A pipeline can keep its time and lose its overlap, if its steps got faster meanwhile."""
    speedups = [speedup for reading in readings if (speedup := speedup_of([reading]))]
    if not (baseline.speedup and speedups):
        return ""
    allowed = max(tolerance_pct, 2 * baseline.spread_pct) / 100
    if max(speedups) >= baseline.speedup * (1 - allowed):
        return ""
    before, now = (round(100 * (1 - 1 / speedup)) for speedup in (baseline.speedup, max(speedups)))
    return f"its overlap fell from {before}% to {now}% at best"


def memory_growth(baseline: Baseline, trace: Trace | None, tolerance_pct: float | None) -> str:
    if tolerance_pct is None or not (baseline.trace and trace):
        return ""
    before, now = baseline.trace.peak_bytes, trace.peak_bytes
    if now <= before * (1 + tolerance_pct / 100) + KIB:  # scalars come and go
        return ""
    return (
        f"its peak memory grew from {format_size(before)} to {format_size(now)}, "
        f"beyond memory_tolerance={tolerance_pct:g}"
    )
