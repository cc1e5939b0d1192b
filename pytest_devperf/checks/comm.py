"""The `comm` check: whether there are more collectives, or more bytes in them. Both are exact."""

from typing import TYPE_CHECKING

from ..records.finding import Finding
from ..records.observation import Figures, Observation
from ..units import format_size
from .check import Check
from .evidence import Evidence

if TYPE_CHECKING:
    from ..observing.subject import Subject


class Comm(Check):
    name = "comm"
    default = "target"
    is_counted = True

    def observe(self, subject: "Subject") -> Observation | None:
        calls = subject.counted()
        if not (calls and subject.conditions.comm):
            return None
        collectives = calls[0].counts.collectives
        figures: Figures = {
            "calls": sum(traffic.calls for traffic in collectives.values()),
            "bytes": sum(traffic.bytes for traffic in collectives.values()),
        }
        return Observation(figures | {kind: each.calls for kind, each in collectives.items()})

    def judge(self, evidence: Evidence) -> Finding | None:
        compared = evidence.observed(self.name, "calls")
        if not compared:
            return None
        before, [seen, *_] = compared
        now = seen.figures
        totals = "calls", "bytes"
        figures = {name: now.get(name, 0) for name in totals}
        figures |= {f"baseline_{name}": before.get(name, 0) for name in totals}
        reason = f"comm: it makes {_described(now)}, and made {_described(before)}"
        if any(now.get(name, 0) > before.get(name, 0) for name in totals):
            return self.finding("regressed", reason, figures)
        has_fallen = any(now.get(name, 0) < before.get(name, 0) for name in totals)
        return self.finding("improved" if has_fallen else "pass", reason, figures)


def _described(figures: Figures) -> str:
    kinds = [f"{kind} ×{n:g}" for kind, n in figures.items() if kind not in ("calls", "bytes")]
    if not kinds:
        return "no collective"
    return f"{' and '.join(kinds)} with {format_size(figures.get('bytes', 0))}"
