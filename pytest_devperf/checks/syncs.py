"""The `syncs` check: whether the host waits for the device more often. The count is exact."""

from typing import TYPE_CHECKING

from ..records.finding import Finding, Verdict
from ..records.observation import Figures, Observation
from ..units import counted
from .check import Check, count_growth
from .evidence import Evidence
from .places import new_places

if TYPE_CHECKING:
    from ..observing.subject import Subject


class Syncs(Check):
    name = "syncs"
    is_counted = True

    def observe(self, subject: "Subject") -> Observation:
        return subject.waits()

    def outdates(self, stored: Figures, now: Figures, speed_has_moved: bool) -> bool:
        """New waits that were only named are named no more once an update has seen them."""
        return now.get("count", 0) > stored.get("count", 0)

    def only_adds_evidence(self, evidence: Evidence) -> bool:
        return not evidence.criteria.fails_on_syncs

    def judge(self, evidence: Evidence) -> Finding | None:
        compared = evidence.observed("syncs", "count")
        if not compared:
            return None
        before, [now, *_] = compared
        old = int(before["count"])
        new = int(now.figures["count"])
        figures: dict[str, float] = {"baseline_syncs": old, "syncs": new}
        waits = f"a call waits for the device {counted(new, 'time')}"
        reason = f"syncs: {waits}, and did {counted(old, 'time')}"
        if new > old:
            verdict: Verdict = "regressed" if evidence.criteria.fails_on_syncs else "pass"
            reason += f"; new: {new_places(before, now)}"
            return self.finding(verdict, reason, figures, factor=count_growth(old, new))
        if not evidence.criteria.fails_on_syncs:
            return self.finding("pass", reason, figures)
        return self.finding("improved" if new < old else "pass", reason, figures)
