"""From an estimate to a result with its reason."""

import dataclasses

from ..records.result import Result
from ..stats.decision import Rule
from ..stats.estimate import Estimate, change_pct
from ..units import counted
from .explain import slowdown_cause, trace_difference

_NOTICEABLE = 0.03  # a smaller correction isn't worth the reader's attention


def accepted(result: Result, estimate: Estimate, rule: Rule) -> Result:
    """A judged result in a run that accepts drops."""
    if result.verdict not in ("regressed", "inconclusive"):
        return result
    moved = "a drop was accepted" if rule.might_fail_next(estimate) else "within its noise"
    return dataclasses.replace(
        result, verdict="pass", reason=f"{moved}: {_change(result, estimate)}"
    )


def judged(result: Result, estimate: Estimate, rule: Rule, can_confirm: bool) -> Result:
    assert result.measurement
    assert result.baseline
    verdict = rule.verdict(estimate)
    traces = result.baseline.trace, result.measurement.description.trace
    change, allowed = _change(result, estimate), f"the tolerance of {rule.tolerance_pct:g}%"
    witnesses = len(estimate.losses)
    unit = (
        ("pair of processes", "pairs of processes")
        if result.other_side
        else ("process", "processes")
    )
    if verdict == "regressed":
        reason = (
            f"{change} in {counted(witnesses, *unit)}, beyond {allowed}; {slowdown_cause(*traces)}"
        )
    elif verdict == "inconclusive":
        reason = f"{change} in {counted(witnesses, *unit)}, but {_obstacle(estimate, rule)}"
    else:
        reason = f"{change}, {'beyond' if verdict == 'improved' else 'within'} {allowed}"
    if verdict != "regressed" and (difference := trace_difference(*traces)):
        reason += f"; {difference}"
    return dataclasses.replace(
        result,
        verdict=verdict,
        reason=reason,
        change_pct=estimate.change_pct,
        detectable_pct=rule.detectable_pct(estimate, can_confirm),
    )


def _change(result: Result, estimate: Estimate) -> str:
    subject = "utilization" if result.work.total_bytes else "speed"
    text = f"{subject} {'fell' if estimate.loss > 0 else 'rose'} {abs(estimate.change_pct):.1f}%"
    if abs(estimate.correction) > _NOTICEABLE:
        state = "slower" if estimate.correction > 0 else "faster"
        text += f" (allowing for a machine {abs(change_pct(estimate.correction)):.0f}% {state})"
    return text


def _obstacle(estimate: Estimate, rule: Rule) -> str:
    least, most = estimate.loss_range
    if least < rule.threshold < most:
        return (
            f"it is {change_pct(estimate.loss + estimate.correction):+.1f}% without the probes, "
            "which can't be relied on alone here"
        )
    noise = f"noise of ±{2 * estimate.error:.0%}"
    if estimate.disturbed:
        return f"the machine stayed disturbed, and {noise} is too much to tell"
    advice = "" if estimate.paired else "; recording it again on a calm machine may help"
    return f"{noise} is too much to tell{advice}"
