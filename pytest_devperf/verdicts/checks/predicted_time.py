"""The `work` check on a GPU target: whether the predicted time has grown."""

import math

from ...records.finding import Finding, Verdict
from ...records.metrics import PredictedMetrics, WorkMetrics
from ...stats import parameters as params
from ...stats.estimate import rounded_change_pct
from ...units import format_seconds, format_slowing, significant
from ..evidence import Evidence
from ..reasons import count_changes
from ..reasons.causes import trace_difference
from ..reasons.critical_path import growth_explained

_CHECK = "work"
_SLACK_US = 4.0  # less than a launch
_HOST_SLACK_US = 20.0  # the host's prices are estimates, and hosts differ by more than this
_SAME_COST = 0.005  # a release of ours may count a few bytes or Python calls in another way


def predicted_finding(
    evidence: Evidence, before: WorkMetrics, now: WorkMetrics, is_next_call: bool
) -> Finding:
    assert now.predicted
    if not before.predicted or before.predicted.model != now.predicted.model:
        return _by_counts(evidence, before, now)
    old = before.predicted.time_us
    new = now.predicted.time_us
    ratio = max(new, 1) / max(old, 1)
    figures = {"baseline_predicted_us": old, "predicted_us": new}
    figures["change_pct"] = rounded_change_pct(math.log(ratio))
    tolerance = evidence.criteria.tolerance_pct
    error = math.hypot(before.predicted.error, now.predicted.error)
    margin = max(min(old, new) * tolerance / 100 + params.CLEAR_Z * error, _SLACK_US)
    if abs(_off_the_host(now.predicted) - _off_the_host(before.predicted)) <= margin:
        margin = max(margin, _HOST_SLACK_US)
    changes = count_changes.changes(before, now)
    if abs(new - old) <= margin:
        reason = f"work: {changes or 'no count has changed'}"
        return Finding(_CHECK, "pass", reason, figures, kind="news" if changes else None)
    times = f"from {format_seconds(old / 1e6)} to {format_seconds(new / 1e6)}"
    parts = [f"work: its predicted time went {times}, beyond the tolerance of {tolerance:g}%"]
    parts += changes, "" if is_next_call else trace_difference(*evidence.traces)
    verdict: Verdict = "regressed" if new > old else "improved"
    if verdict == "regressed":
        effect = f"{'its next call is ' * is_next_call}{format_slowing(ratio)} (predicted)"
        parts = [*growth_explained(effect, evidence, before, now), *parts]
    factor = significant(ratio) if verdict == "regressed" else None
    return Finding(_CHECK, verdict, "; ".join(filter(None, parts)), figures, True, factor, "news")


def _off_the_host(predicted: PredictedMetrics) -> float:
    return predicted.device_us + predicted.comm_us


def _by_counts(evidence: Evidence, before: WorkMetrics, now: WorkMetrics) -> Finding:
    """Its baseline has no time that this one can be compared with."""
    cause = "another model has predicted its time" if before.predicted else "it has no prediction"
    has_its_cost = math.isclose(before.cost_us, now.cost_us, rel_tol=_SAME_COST, abs_tol=_SLACK_US)
    has_its_work = (before.operators, before.flops) == (now.operators, now.flops)
    if has_its_cost and has_its_work and _waits_and_sends_alike(evidence):
        return Finding(_CHECK, "pass", "work: no count has changed", {"change_pct": 0.0})
    reason = (
        f"work: its counts have changed, and its baseline can't judge that, as {cause}; "
        "record it anew with --devperf-update"
    )
    changes = count_changes.changes(before, now)
    return Finding(_CHECK, "inconclusive", "; ".join(filter(None, [reason, changes])))


def _waits_and_sends_alike(evidence: Evidence) -> bool:
    syncs = evidence.before_and_now(lambda each: each.syncs and each.syncs.count)
    sent = evidence.before_and_now(lambda each: each.comm and (each.comm.calls, each.comm.bytes))
    return all(compared[0] == compared[1][0] for compared in (syncs, sent) if compared)
