"""The `syncs` check: whether the host waits for the device more often. The count is exact."""

import math
from typing import TYPE_CHECKING

from ..records.finding import Finding
from ..records.observation import Observation
from ..units import counted
from .check import Check
from .evidence import Evidence
from .places import new_places

if TYPE_CHECKING:
    from ..observing.subject import Subject


class Syncs(Check):
    name = "syncs"
    default = "accelerator"

    def observe(self, subject: "Subject") -> Observation:
        seen = [subject.waits() for _ in range(subject.looks)]
        return min(seen, key=lambda each: each.figures.get("count", math.inf))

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
            return self.finding("regressed", f"{reason}; new: {new_places(before, now)}", figures)
        return self.finding("improved" if new < old else "pass", reason, figures)
