"""Explaining a change by the difference between two traces, and between two breakdowns."""

from ..records.measurement import Trace
from ..stats.attribution import Blame
from ..units import format_size, listed


def trace_difference(before: Trace | None, now: Trace | None) -> str:
    """Such as `new: aten::clone ×1, 16 MiB more allocated`. Empty if nothing is known to differ."""
    if before is None or now is None:
        return ""
    names = sorted(before.operators.keys() | now.operators.keys())
    counts = [(name, before.operators.get(name, 0), now.operators.get(name, 0)) for name in names]
    groups = {
        "new": [f"{name} ×{new}" for name, old, new in counts if not old],
        "more": [f"{name} ×{new} (was ×{old})" for name, old, new in counts if new > old > 0],
        "fewer": [f"{name} ×{new} (was ×{old})" for name, old, new in counts if old > new > 0],
        "gone": [f"{name} ×{old}" for name, old, new in counts if not new],
    }
    operators = "; ".join(f"{label}: {listed(items)}" for label, items in groups.items() if items)
    growth = now.allocated_bytes - before.allocated_bytes
    memory = f"{format_size(abs(growth))} {'more' if growth > 0 else 'less'} allocated"
    old = before.choices or {}
    new = now.choices or {}
    tuned = [
        f"the autotuner chose ({new[name]}) for {name}, and had chosen ({old[name]})"
        for name in new
        if old.get(name, new[name]) != new[name]
    ]
    return ", ".join(filter(None, [*tuned[:2], operators, memory if growth else ""]))


def slowdown_cause(before: Trace | None, now: Trace | None, blames: list[Blame]) -> str:
    difference = trace_difference(before, now)
    known = "; ".join(filter(None, [_chiefly(blames[0]) if blames else "", difference]))
    if known:
        return known
    if before is None or now is None:
        return "its operators were not traced"
    if now.choices:
        kernels = listed(sorted(now.choices))
        return f"the same autotuned configurations ran slower ({kernels})"
    if not now.operators:
        return "it calls no torch operator, so the time went into its own or compiled code"
    slower = f"the same operators ran slower ({listed(sorted(now.operators))})"
    return f"{slower}, or the Python between them did"


def _chiefly(blame: Blame) -> str:
    if not blame.places:
        return f"{blame.share:.0%} of the extra time is in {blame.module}"
    place = blame.places[0]
    what = f"{place.what} at {place.line}" if place.line else place.what
    if blame.module:
        return f"{blame.share:.0%} of the extra time is in {blame.module}, led by {what}"
    return f"{place.share:.0%} of the extra time is spent on {what}"
