"""The `leak` check: whether each call keeps memory that the baseline's didn't."""

from ...records.finding import Finding
from ...stats import parameters as params
from ...units import format_size
from ..evidence import Evidence


def check(evidence: Evidence) -> Finding | None:
    if not (compared := evidence.observed("leak", "bytes")):
        return None
    before, seen = compared
    least = min(seen, key=lambda each: each.figures["bytes"])
    old, new = before["bytes"], least.figures["bytes"]
    figures = {"baseline_bytes_per_call": old, "bytes_per_call": new}
    was = f"and kept {format_size(old) if old else 'none'}"
    if new > params.LEAK_FACTOR * old + params.LEAK_BYTES * bool(old):
        reason = f"leak: each call keeps {format_size(new)}, {was}: {least.remarks.get('bytes')}"
        return Finding("leak", "regressed", reason, figures, evidence.processes >= params.WITNESSES)
    reason = f"leak: each call keeps {format_size(new) if new else 'nothing'}, {was}"
    return Finding(
        "leak", "improved" if params.LEAK_FACTOR * new < old else "pass", reason, figures
    )
