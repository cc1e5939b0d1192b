"""The `syncs` check: whether the host waits for the device more often. The count is exact."""

from ...records.finding import Finding, FindingKind
from ...records.metrics import Metrics
from ...units import counted
from ..evidence import Evidence
from ..reasons.call_sites import new_occurrences
from .check import Check, count_growth


class SyncsCheck(Check):
    name = "syncs"
    is_counted = True

    def outdates(self, stored: Metrics, now: Metrics, speed_has_moved: bool) -> bool:
        """New waits that were only named are named no more once an update has seen them."""
        return bool(now.syncs and now.syncs.count > (stored.syncs.count if stored.syncs else 0))

    def only_adds_evidence(self, evidence: Evidence) -> bool:
        return not evidence.criteria.fails_on_syncs

    def judge(self, evidence: Evidence) -> Finding | None:
        compared = evidence.before_and_now(lambda each: each.syncs)
        if not compared:
            return None
        before, [now, *_] = compared
        old = before.count
        new = now.count
        figures: dict[str, float] = {"baseline_syncs": old, "syncs": new}
        waits = f"a call waits for the device {counted(new, 'time')}"
        reason = f"syncs: {waits}, and did {counted(old, 'time')}"
        if new > old:
            reason += f"; new: {new_occurrences(before.sites, now.sites)}"
        if not evidence.criteria.fails_on_syncs:
            kind: FindingKind = "news" if evidence.predicted else "warning"
            return self.finding("pass", reason, figures, kind=kind if new > old else None)
        if new > old:
            return self.finding("regressed", reason, figures, factor=count_growth(old, new))
        return self.finding("improved" if new < old else "pass", reason, figures)
