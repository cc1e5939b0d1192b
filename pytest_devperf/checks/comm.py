"""The `comm` check: whether there are more collectives, or more bytes in them. Both are exact."""

from typing import TYPE_CHECKING

from ..records.finding import Finding
from ..records.observation import Figures, Observation
from ..units import counted, format_size
from .check import Check, count_growth, size_growth
from .evidence import Evidence
from .places import Spot, grown_most

if TYPE_CHECKING:
    from ..observing.subject import Subject

_CALLS = "calls "  # before a spot whose figure is its calls, and not its bytes


class Comm(Check):
    name = "comm"
    default = "target"
    is_counted = True

    def observe(self, subject: "Subject") -> Observation | None:
        calls = subject.counted()
        made = calls[0].collectives if calls else []
        if not (calls and (made or subject.conditions.comm or self.name in subject.expected)):
            return None
        figures: Figures = {"calls": len(made), "bytes": sum(each.bytes for each in made)}
        remarks: dict[str, str] = {}
        for each in made:
            kind = f"{each.kind} in {each.dtype}"
            spot = Spot.at(each.where.line.text, each.kind, "", each.dtype).key
            figures[kind] = figures.get(kind, 0) + 1
            figures[spot] = figures.get(spot, 0) + each.bytes
            figures[_CALLS + spot] = figures.get(_CALLS + spot, 0) + 1
            remarks[spot] = str(each.where.line)
        return Observation(figures, remarks)

    def judge(self, evidence: Evidence) -> Finding | None:
        compared = evidence.observed(self.name, "calls")
        if not compared:
            return None
        before, [seen, *_] = compared
        now = seen.figures
        totals = "calls", "bytes"
        figures = {name: now.get(name, 0) for name in totals}
        figures |= {f"baseline_{name}": before.get(name, 0) for name in totals}
        counts = f"it makes {_described(now)}; it made {_described(before)}"
        grown = [name for name in totals if now.get(name, 0) > before.get(name, 0)]
        if grown:
            lead = " and ".join(_growth(name, before, now) for name in grown)
            parts = f"comm: {lead}", _place(before, seen, by_calls=grown == ["calls"]), counts
            calls = count_growth(figures["baseline_calls"], figures["calls"])
            factor = max(calls, size_growth(figures["baseline_bytes"], figures["bytes"]))
            return self.finding("regressed", "; ".join(filter(None, parts)), figures, True, factor)
        has_fallen = any(now.get(name, 0) < before.get(name, 0) for name in totals)
        return self.finding("improved" if has_fallen else "pass", f"comm: {counts}", figures)


def _growth(name: str, before: Figures, now: Figures) -> str:
    if name == "calls":
        return f"{counted(int(now[name]), 'collective')}, from {before.get(name, 0):g}"
    return f"{format_size(now[name])} in collectives, from {format_size(before.get(name, 0))}"


def _place(before: Figures, now: Observation, by_calls: bool) -> str:
    if by_calls:
        before, figures = (
            {key.removeprefix(_CALLS): n for key, n in each.items() if key.startswith(_CALLS)}
            for each in (before, now.figures)
        )
        now = Observation(figures, now.remarks)
    found = grown_most(before, now, growth=0)
    if not found:
        return ""
    kind = found.spot.operator
    dtype = found.spot.detail
    what = f"{kind} in {dtype} {'has grown' if found.before else 'is new'}"
    if found.before and found.before.detail != dtype:
        what = f"{kind} went from {found.before.detail} to {dtype}"
    return what + found.spot.place(found.line)


def _described(figures: Figures) -> str:
    kinds = [f"{kind} ×{n:g}" for kind, n in figures.items() if " in " in kind]
    if not kinds:
        return "no collective"
    return f"{', '.join(kinds)}, with {format_size(figures.get('bytes', 0))}"
