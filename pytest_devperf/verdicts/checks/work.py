"""The `work` check: whether a call's counts cost more, or on a GPU target its predicted time.

In a timed run a higher cost fails only if the time is worse too, but then by any amount.
"""

import math
from dataclasses import replace

from ...records.finding import Finding, FindingKind, Verdict
from ...records.metrics import Metrics, WorkMetrics
from ...stats import parameters as params
from ...stats.estimate import Estimate, rounded_change_pct, t_quantile
from ...units import format_growth, format_seconds
from ..evidence import Evidence
from ..reasons import count_changes
from ..reasons.call_sites import new_occurrences
from ..reasons.causes import counts_explained, slowing_explained, trace_difference
from .check import Check
from .predicted_time import predicted_finding

_SLACK_US = 1.0  # a few Python calls, which no one minds in however small a case
_UNPRICED = (
    "work: it has new work in {}, which has no FLOP formula; register one with "
    "torch.utils.flop_counter.register_flop_formula, or accept this work with --devperf-update"
)
_UNCERTAIN = "work: it may be faster, but the time of {} depends on values, which no count shows"


class WorkCheck(Check):
    name = "work"
    is_counted = True

    def outdates(self, stored: Metrics, now: Metrics, speed_has_moved: bool) -> bool:
        return speed_has_moved or _premises(stored.work) != _premises(now.work)

    def only_adds_evidence(self, evidence: Evidence) -> bool:
        return evidence.measurement.is_timed

    def judge(self, evidence: Evidence) -> Finding | None:
        compared = evidence.before_and_now(lambda each: each.work)
        if not compared:
            return None
        before, [now, *_] = compared
        first = self._compared(evidence, before, now, "")
        unknown = new_occurrences(before.unpriced, now.unpriced)
        if unknown and first.verdict != "regressed":
            return replace(first, verdict="inconclusive", reason=_UNPRICED.format(unknown))
        if first.verdict == "improved" and new_occurrences(before.uncertain, now.uncertain):
            doubt = _UNCERTAIN.format(new_occurrences(before.uncertain, now.uncertain))
            first = replace(first, verdict="pass", reason=doubt, kind="news")
        next_calls = before.next_call or before, now.next_call or now
        following = self._compared(evidence, *next_calls, "its next call has ")
        is_next_alone = next_calls != (before, now) and following.verdict != "pass"
        has_news = first.verdict != "regressed" and is_next_alone
        return following if has_news and following.verdict != first.verdict else first

    def _compared(
        self, evidence: Evidence, before: WorkMetrics, now: WorkMetrics, who: str
    ) -> Finding:
        if now.predicted:
            return predicted_finding(evidence, before, now, is_next_call=bool(who))
        old = before.cost_us
        new = now.cost_us
        ratio = max(new, _SLACK_US) / max(old, _SLACK_US)
        figures = {"baseline_cost_us": old, "cost_us": new}
        figures["change_pct"] = rounded_change_pct(math.log(ratio))
        changes = count_changes.changes(before, now)
        kind: FindingKind | None = "news" if changes else None
        verdict, settled = _verdict(evidence, before, now)
        if verdict == "pass":
            reason = f"work: {changes or 'no count has changed'}"
            return self.finding(verdict, reason, figures, settled, kind=kind)
        costs = f"from {format_seconds(old / 1e6)} to {format_seconds(new / 1e6)}"
        allowed = f"the tolerance of {evidence.criteria.tolerance_pct:g}%"
        parts = [f"work: its cost went {costs}, beyond {allowed}", changes]
        if not who:  # only the first call has a trace
            parts.append(trace_difference(*evidence.traces))
        if verdict == "regressed" and evidence.estimate:  # it fails only because the time does
            ratio = evidence.estimate.time_ratio
            parts = [*slowing_explained(evidence), *parts]
        elif verdict == "regressed":
            effect = who + format_growth(ratio, "cost")
            parts = [*counts_explained(effect, evidence, before, now), *parts]
        return self.finding(verdict, "; ".join(filter(None, parts)), figures, settled, ratio, kind)


def _premises(work: WorkMetrics | None) -> object:
    """What must be the same on both sides for a verdict."""
    if not work:
        return None
    return work.to_store().unpriced, work.predicted and work.predicted.model


def _verdict(evidence: Evidence, before: WorkMetrics, now: WorkMetrics) -> tuple[Verdict, bool]:
    """With whether it is settled."""
    old = before.cost_us
    new = now.cost_us
    error = math.hypot(before.error, now.error)
    margin = min(old, new) * evidence.criteria.tolerance_pct / 100 + params.CLEAR_Z * error
    if abs(new - old) <= max(margin, _SLACK_US):
        return "pass", True
    if evidence.measurement.is_timed:
        return _with_the_time(evidence) if new > old else ("pass", True)
    return "regressed" if new > old else "improved", True


def _with_the_time(evidence: Evidence) -> tuple[Verdict, bool]:
    """The verdict on a higher cost, and whether it is settled."""
    estimate = evidence.estimate
    if not estimate or "time" not in (evidence.criteria.checks or ("time",)):
        return "pass", True
    processes = evidence.compared
    is_last = processes >= evidence.rule.most_processes
    if estimate.low > _noise(estimate, processes) and (
        is_last or processes >= params.AGREEING_PROCESSES
    ):
        return "regressed", True
    plausible = estimate.high + params.PASS_Z * estimate.sampling_error
    is_futile = plausible < _noise(estimate, evidence.rule.most_processes)
    return "pass", is_last or (
        is_futile and (plausible < 0 or processes >= params.AGREEING_PROCESSES)
    )


def _noise(estimate: Estimate, processes: int) -> float:
    """Only a case whose cost has grown gets this test, so the run's cases don't divide its rate."""
    rate = params.FALSE_ALARM_RATE / 2
    df = estimate.degrees_of_freedom_with(processes)
    return t_quantile(rate, df) * estimate.standard_error_with(processes)
