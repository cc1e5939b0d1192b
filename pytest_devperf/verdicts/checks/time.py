"""The `time` check: whether the typical call has become slower."""

import math
from typing import TYPE_CHECKING

from ...records.baseline import Baseline
from ...records.finding import Finding, Verdict
from ...stats import parameters as params
from ...stats.estimate import Estimate, change_pct, rounded_change_pct
from ...units import counted, format_beside, significant
from ..evidence import Evidence
from ..reasons.causes import slowing_explained, trace_difference
from .check import Check
from .compile import CompileCheck

if TYPE_CHECKING:
    from ...calls.options import CaseOptions

_PROCESSES = "process", "processes"


class TimeCheck(Check):
    name = "time"

    def needs_samples(self, options: "CaseOptions") -> bool:
        return True

    def judge(self, evidence: Evidence) -> Finding:
        estimate = evidence.estimate
        rule = evidence.rule
        if evidence.drift:
            return self.finding("error", evidence.drift, {})
        if not (estimate and evidence.baseline):
            return self.finding("new", evidence.absence or "no time was recorded for it", {})
        verdict = rule.verdict(estimate)
        detectable = rule.detectable(estimate)
        figures = {
            "time_ratio": significant(math.exp(estimate.slowdown)),
            "change_pct": rounded_change_pct(estimate.slowdown),
            "detectable_pct": round(-change_pct(detectable), 2),
            "cases": evidence.cases,
        }
        if evidence.is_same_code:
            reason = _as_recorded(evidence, estimate, evidence.baseline)
            return self.finding("pass", reason, figures)
        reason = _reason(verdict, evidence, estimate, evidence.baseline)
        confirmation = evidence.confirmation
        if confirmation and confirmation.cause and verdict in ("regressed", "inconclusive"):
            reason += f"; the stored time decides, since {confirmation.cause}"
        settled = rule.is_settled(estimate) and not (confirmation and confirmation.awaits_turns)
        slowdown = estimate.slowdown if verdict == "regressed" else rule.upper_bound(estimate)
        return self.finding(verdict, reason, figures, settled, math.exp(slowdown))


def _as_recorded(evidence: Evidence, estimate: Estimate, baseline: Baseline) -> str:
    if abs(change_pct(estimate.slowdown)) <= evidence.rule.tolerance_pct:
        return _reason("pass", evidence, estimate, baseline)
    text = _change(evidence, estimate, round(abs(change_pct(estimate.slowdown)), 2))
    return f"{text}, which is the machine's doing: its code and environment are as recorded"


def _reason(verdict: Verdict, evidence: Evidence, estimate: Estimate, baseline: Baseline) -> str:
    tolerance = evidence.rule.tolerance_pct
    allowed = f"the tolerance of {tolerance:g}%"
    size = abs(change_pct(estimate.slowdown))
    if round(size, 2) != tolerance:
        size = round(size, 2)  # as in `change_pct`, which tables show beside this text
    text = _change(evidence, estimate, size) + _allowance(evidence, estimate, baseline)
    units = ("pair of processes", "pairs of processes") if estimate.paired else _PROCESSES
    where = counted(evidence.compared, *units)
    if verdict == "regressed":
        return _with_its_cause(f"{text} in {where}, beyond {allowed}", evidence)
    if verdict == "inconclusive":
        text += f" in {where}, but {_why_inconclusive(evidence, estimate)}"
    elif verdict == "improved":
        text += f", beyond {allowed}"
    elif size > tolerance:
        kind = "slowdown" if estimate.slowdown > 0 else "gain"
        text += f", which is not certain enough to count as a {kind}"
    else:
        text += f", within {allowed}"
    return "; ".join(filter(None, [text, trace_difference(*evidence.traces)]))


def _change(evidence: Evidence, estimate: Estimate, size: float) -> str:
    description = evidence.measurement.description
    is_a_kernel = description.work.total_bytes > 0 and not description.whole_step
    what = "utilization" if is_a_kernel else "speed"
    verb = "fell" if estimate.slowdown > 0 else "rose"
    return f"{what} {verb} {format_beside(size, evidence.rule.tolerance_pct)}%"


def _allowance(evidence: Evidence, estimate: Estimate, baseline: Baseline) -> str:
    """The report scales the baseline's time by this, so the two numbers agree."""
    if estimate.paired and evidence.confirmation:
        return f" beside its old code ({evidence.confirmation.commit[:10]})"
    scaling = math.log(evidence.measurement.seconds / baseline.seconds) - estimate.slowdown
    if estimate.paired or abs(scaling) <= 2 * params.USUAL_SD:
        return ""
    state = "slower" if scaling > 0 else "faster"
    return f" (allowing for a machine {abs(math.expm1(scaling)):.0%} {state})"


def _with_its_cause(slowdown: str, evidence: Evidence) -> str:
    compiled = CompileCheck().judge(evidence)
    if compiled and compiled.verdict == "regressed":  # that finding has the cause
        return slowdown
    parts = [*slowing_explained(evidence), slowdown]
    difference = trace_difference(*evidence.traces)
    if difference not in parts[0]:
        parts.append(difference)
    return "; ".join(filter(None, parts))


def _why_inconclusive(evidence: Evidence, estimate: Estimate) -> str:
    rule = evidence.rule
    baseline = evidence.baseline
    if baseline and not estimate.paired and baseline.spread > evidence.max_spread:
        return f"its baseline has too wide a spread, {baseline.spread:.0%}; record it again"
    if not rule.is_settled(estimate):
        return "that is not confirmed"
    if rule.is_in_doubt(estimate):
        return "noise can't be told from a change outside the tree"
    if estimate.low < rule.detectable(estimate) < estimate.high:
        raw = change_pct(estimate.slowdown + estimate.correction)
        return f"it is {raw:+.1f}% without the probes, which can't be relied on alone here"
    noise = f"the noise could hide a drop of {-change_pct(rule.upper_bound(estimate)):.1f}%"
    if estimate.paired:
        return noise
    return f"{noise}: a stored baseline can't support a verdict on this runner"
