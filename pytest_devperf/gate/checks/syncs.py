"""The `syncs` check: whether the host waits for the device more often. The count is exact."""

from ...records.finding import Finding
from ...units import counted
from ..evidence import Evidence
from .counts import new_places


def check(evidence: Evidence) -> Finding | None:
    if not (compared := evidence.observed("syncs", "count")):
        return None
    before, [now, *_] = compared
    old, new = int(before["count"]), int(now.figures["count"])
    figures: dict[str, float] = {"baseline_syncs": old, "syncs": new}
    reason = (
        f"syncs: a call waits for the device {counted(new, 'time')}, and did {counted(old, 'time')}"
    )
    if new > old:
        return Finding("syncs", "regressed", f"{reason}; new: {new_places(before, now)}", figures)
    return Finding("syncs", "improved" if new < old else "pass", reason, figures)
