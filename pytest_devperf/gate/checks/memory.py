"""The `memory` check: whether a call's peak has grown, in tensors or in Python's heap."""

from ...records.finding import Finding
from ...records.observation import Figures, Observation
from ...stats import parameters as params
from ...units import format_size
from ..evidence import Evidence

_LABELS = {"peak_bytes": "peak memory", "heap_bytes": "peak in Python's heap"}


def check(evidence: Evidence) -> Finding | None:
    given = evidence.criteria.memory_tolerance_pct
    if not (compared := evidence.observed("memory", "peak_bytes") or _from_traces(evidence)):
        return None
    before, seen = compared
    tolerance = params.MEMORY_TOLERANCE_PCT if given is None else given
    slack = {"peak_bytes": params.SMALL_PEAK_BYTES if given is None else params.MEMORY_SLACK_BYTES}
    figures, grown, shrunk = Figures(), {}, []
    for name, label in _LABELS.items():
        if name not in before:
            continue
        old, new = before[name], min(each.figures.get(name, 0) for each in seen)
        figures |= {f"baseline_{name}": old, name: new}
        change = f"from {format_size(old)} to {format_size(new)}"
        margin = min(old, new) * tolerance / 100 + slack.get(name, params.HEAP_SLACK_BYTES)
        if new > old + margin:
            grown[name] = f"its {label} grew {change}, by {format_size(new - old)}"
        elif new < old - margin:
            shrunk.append(f"its {label} fell {change}")
    if grown:
        reason = f"memory: {'; '.join(grown.values())}, beyond memory_tolerance={tolerance:g}"
        # Other threads allocate in Python's heap too.
        settled = "peak_bytes" in grown or evidence.processes >= params.WITNESSES
        return Finding("memory", "regressed", reason, figures, settled)
    if shrunk:
        return Finding("memory", "improved", f"memory: {'; '.join(shrunk)}", figures)
    now, was = (format_size(figures[name]) for name in ("peak_bytes", "baseline_peak_bytes"))
    return Finding("memory", "pass", f"memory: its peak is {now}, and was {was}", figures)


def _from_traces(evidence: Evidence) -> tuple[Figures, list[Observation]] | None:
    """A baseline without this check's figures is judged only if the test asks for it."""
    before = evidence.baseline.trace if evidence.baseline else None
    now = evidence.measurement.description.trace
    if evidence.criteria.memory_tolerance_pct is None or not (before and now):
        return None
    return {"peak_bytes": before.peak_bytes}, [Observation({"peak_bytes": now.peak_bytes})]
