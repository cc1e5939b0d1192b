"""The `min_utilization` check."""

import statistics
from collections.abc import Sequence

from ..core.measurement import Limit, Reading
from ..core.rows import Work


def below_floor(floor: float | None, work: Work, limit: Limit, readings: Sequence[Reading]) -> str:
    """Why the case misses its floor, if it does in every process. Otherwise empty."""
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
