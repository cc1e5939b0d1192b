"""Putting a change in a call's counts into words. `work` and `time` both lead with these."""

from ...records.counts import Counts
from ...records.metrics import WorkMetrics
from ...units import format_count, format_growth, format_size
from .call_sites import grown_most

_SHOWN = "operators", "views", "bytes", "comparisons", "python_calls"
_NOUNS = {"python_calls": "Python calls", "flops": "FLOPs"}
_SECOND_CAUSE = 0.25  # of the first one's cost; a lesser one isn't worth the reader's time


def cause(before: WorkMetrics, now: WorkMetrics, counts: Counts | None) -> str:
    """The counts that have added most to the cost, as in `64 times the FLOPs`."""
    added: dict[str, float] = {}
    costs = counts.cost_by_count if counts else {}
    for name, cost in costs.items():
        old = getattr(before, name, 0)
        new = getattr(now, name, 0)
        if name == "flops" and _moved_flops(before, now):
            added[_moved_flops(before, now)] = cost
        elif new > old:
            noun = _NOUNS.get(name, name)
            text = format_growth(new / old, noun) if old else f"{format_count(new)} new {noun}"
            added[text] = cost * (1 - old / new)
    ranked = sorted(added, key=lambda text: -added[text])[:2]
    return " and ".join(t for t in ranked if added[t] >= _SECOND_CAUSE * added[ranked[0]])


def call_site(before: WorkMetrics, now: WorkMetrics) -> str:
    """Such as `aten::addmm went from [1, 256] to [256, 256] at model.py:41`."""
    found = grown_most(before.sites, now.sites, now.cost_us - before.cost_us)
    if not found:
        return ""
    site = found.now
    if not found.before:
        what = f"the new cost is in {site.operator} {site.detail}".rstrip()
    elif found.before.detail != site.detail and site.detail and found.before.detail:
        what = f"{site.operator} went from {found.before.detail} to {site.detail}"
    else:
        what = f"{site.operator} has {format_growth(site.amount / found.amount_before, 'cost')}"
    return what + found.location


def changes(before: WorkMetrics, now: WorkMetrics) -> str:
    """Such as `operators 12 → 40`. FLOPs are given by dtype."""
    pairs = {_NOUNS.get(name, name): (getattr(before, name), getattr(now, name)) for name in _SHOWN}
    for dtype in sorted(before.flops_by_dtype | now.flops_by_dtype):
        flops = before.flops_by_dtype.get(dtype, 0), now.flops_by_dtype.get(dtype, 0)
        pairs[f"FLOPs in {dtype}"] = flops
    texts = []
    for noun, (old, new) in pairs.items():
        shown = format_size if noun == "bytes" else format_count
        if old != new:
            texts.append(f"{noun} {shown(old)} → {shown(new)}")
    return ", ".join(texts)


def _moved_flops(before: WorkMetrics, now: WorkMetrics) -> str:
    """Says so if most of them, or a good part, are now in another dtype."""
    if not (before.flops and now.flops):
        return ""
    if _main_dtype(before) != _main_dtype(now):
        return f"its FLOPs moved from {_main_dtype(before)} to {_main_dtype(now)}"
    for dtype, flops in now.flops_by_dtype.items():
        is_new = dtype not in before.flops_by_dtype and now.flops <= before.flops
        if is_new and flops >= _SECOND_CAUSE * now.flops:
            return f"{flops / now.flops:.0%} of its FLOPs moved to {dtype}"
    return ""


def _main_dtype(work: WorkMetrics) -> str:
    return max(work.flops_by_dtype, key=work.flops_by_dtype.__getitem__, default="")
