"""From an estimate to a result with its reason, and from a result to its next baseline."""

import dataclasses
import math

from .baseline import Baseline
from .estimate import Estimate, change_pct
from .reasons import slowdown_cause, trace_difference
from .result import Result
from .rule import Rule
from .units import counted

_NOTICEABLE = 0.03  # a smaller correction isn't worth the reader's attention


def against_baseline(
    result: Result, rule: Rule, accept_drops: bool, can_confirm: bool = True
) -> Result:
    estimate = _estimate(result)
    result = judged(result, estimate, rule, can_confirm)
    if not accept_drops or result.verdict not in ("regressed", "inconclusive"):
        return result
    moved = "a drop was accepted" if _dropped(estimate, rule) else "within its noise"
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


def baseline_of(result: Result, drops: bool) -> Baseline:
    """The entry to store. It stays as it is unless it has really moved, so small losses add up."""
    assert result.measurement
    assert result.limit
    old, measurement, limit = result.baseline, result.measurement, result.limit
    if old is None:
        return Baseline.of(measurement, limit)
    estimate, rule = _estimate(result), Rule(result.tolerance_pct or 0)
    gained = -estimate.loss > max(3 * estimate.error, rule.threshold / 2)
    outdated = (
        old.probes_differ(measurement.description)
        or old.probes.keys() != set(measurement.readings.probes)
        or old.processes == 1 < len(measurement.readings)
    )
    if gained or (drops and (outdated or result.outgrown or _dropped(estimate, rule))):
        return with_known_spread(Baseline.of(measurement, limit), old)
    measured = all(each.source.startswith("measured") for each in (old.limit, limit))
    if old.limit == limit or (measured and abs(math.log(limit.gbps / old.limit.gbps)) < 0.3):
        return old
    utilization = round(result.work.utilization(old.seconds, limit.gbps), 2)
    return dataclasses.replace(old, limit=limit, utilization_pct=utilization)


def with_known_spread(new: Baseline, old: Baseline | None) -> Baseline:
    """One process can't show how processes differ, so an older entry's spread is the best guess."""
    if new.processes == 1 and old and old.signature == new.signature:
        return dataclasses.replace(new, spread_pct=old.spread_pct)
    return new


def _estimate(result: Result) -> Estimate:
    assert result.measurement
    assert result.baseline
    return result.baseline.estimate(result.measurement.description, result.measurement.readings)


def _dropped(estimate: Estimate, rule: Rule) -> bool:
    """Whether the next run might well fail on this."""
    loss = estimate.loss_range[1]
    return loss + estimate.error > rule.threshold and loss > 2 * estimate.error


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
