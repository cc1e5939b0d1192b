"""Putting a change in a call's counts into words. `work` and `time` both lead with these."""

from typing import TYPE_CHECKING

from ..records.counts import Counts
from ..records.observation import Figures, Observation
from ..units import format_count, format_growth, format_size, significant
from .places import STORED_SPOTS, Spot, grown_most

if TYPE_CHECKING:
    from ..dry.counting import Counted

_TOTALS = "cost_us", "operators", "views", "bytes", "flops", "comparisons", "python_calls"
_NOUNS = {"python_calls": "Python calls", "flops": "FLOPs"}
_BY_DTYPE = "flops in "
_SECOND_CAUSE = 0.25  # of the first one's cost; a lesser one isn't worth the reader's time


def observation_of(counted: "Counted") -> Observation:
    counts = counted.counts
    figures: Figures = {name: getattr(counts, name) for name in _TOTALS}
    figures |= {f"{_BY_DTYPE}{dtype}": n for dtype, n in counts.flops_by_dtype.items()}
    remarks: dict[str, str] = {}
    for site, line in zip(counts.sites, counted.lines, strict=True):
        key = Spot.at(line.text, site.operator or "Python", site.module, site.shape).key
        if key in remarks or len(remarks) < STORED_SPOTS:
            figures[key] = significant(figures.get(key, 0) + site.cost_us, 3)
            remarks.setdefault(key, site.line)
    kept = {name: value for name, value in figures.items() if value or name == "cost_us"}
    return Observation(kept, remarks)


def cause(before: Figures, now: Figures, counts: Counts | None) -> str:
    """The counts that have added most to the cost, as in `64 times the FLOPs`."""
    added: dict[str, float] = {}
    costs = counts.cost_by_count if counts else {}
    for name, cost in costs.items():
        old = before.get(name, 0)
        new = now.get(name, 0)
        if name == "flops" and _main_dtype(before) not in ("", _main_dtype(now)):
            added[f"its FLOPs moved from {_main_dtype(before)} to {_main_dtype(now)}"] = cost
        elif new > old:
            noun = _NOUNS.get(name, name)
            text = format_growth(new / old, noun) if old else f"{format_count(new)} new {noun}"
            added[text] = cost * (1 - old / new)
    ranked = sorted(added, key=lambda text: -added[text])[:2]
    return " and ".join(t for t in ranked if added[t] >= _SECOND_CAUSE * added[ranked[0]])


def place(before: Figures, now: Observation) -> str:
    """Such as `aten::addmm went from [1, 256] to [256, 256] at model.py:41`."""
    found = grown_most(before, now, now.figures["cost_us"] - before["cost_us"])
    if not found:
        return ""
    spot = found.spot
    if not found.before:
        what = f"the new cost is in {spot.operator} {spot.detail}".rstrip()
    elif found.before.detail != spot.detail and spot.detail and found.before.detail:
        what = f"{spot.operator} went from {found.before.detail} to {spot.detail}"
    else:
        what = f"{spot.operator} has {format_growth(found.amount / found.amount_before, 'cost')}"
    return what + spot.place(found.line)


def changes(before: Figures, now: Figures) -> str:
    """Such as `operators 12 → 40`. FLOPs are given by dtype."""
    by_dtype = sorted(name for name in before.keys() | now.keys() if name.startswith(_BY_DTYPE))
    texts = []
    for name in (*_TOTALS[1:], *by_dtype):
        old = before.get(name, 0)
        new = now.get(name, 0)
        if old != new and name != "flops":
            shown = format_size if name == "bytes" else format_count
            noun = _NOUNS.get(name, name.replace("flops", "FLOPs"))
            texts.append(f"{noun} {shown(old)} → {shown(new)}")
    return ", ".join(texts)


def _main_dtype(figures: Figures) -> str:
    names = (name for name in figures if name.startswith(_BY_DTYPE))
    return max(names, key=figures.__getitem__, default="").removeprefix(_BY_DTYPE)
