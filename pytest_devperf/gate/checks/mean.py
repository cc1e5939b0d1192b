"""The `mean` check: whether a long run of calls has become slower through rare costs or threads."""

import math
from dataclasses import replace

from ...records.finding import Finding
from ...stats import parameters as params
from ...stats.estimate import change_pct
from ...units import format_seconds, significant
from ..evidence import Evidence


def check(evidence: Evidence) -> Finding | None:
    if not (compared := evidence.observed("mean", "ratio")) or not evidence.estimate:
        return None
    before, seen = compared
    least = min(seen, key=lambda each: each.figures["ratio"])  # interruptions only add
    old, new = max(before["ratio"], 1e-3), max(least.figures["ratio"], 1e-3)
    extra, rule = math.log(new / old), evidence.rule
    errors = before.get("error", 0) / old, least.figures.get("error", 0) / new
    error = math.hypot(*errors, before.get("spread", 0))
    typical = evidence.estimate
    estimate = replace(
        typical,
        losses=tuple(loss + extra for loss in typical.losses),
        systematic_sd=math.hypot(typical.systematic_sd, error),
    )
    change = round(change_pct(estimate.loss), 2) + 0.0
    figures = {"baseline_mean_ratio": old, "mean_ratio": new, "change_pct": change}
    seconds = evidence.measurement.seconds_over_a_run(new)
    figures["mean_us"] = significant(seconds * 1e6)
    was = format_seconds(evidence.measurement.seconds * old / math.exp(typical.loss))
    reason = f"mean: a call takes {format_seconds(seconds)} over a long run, and took {was}"
    reason += f"; {least.remarks['ratio']}" if "ratio" in least.remarks else ""
    if abs(extra) <= max(params.RARE_SHARE, params.RARE_CHANGE_Z * error):
        return Finding("mean", "pass", reason, figures)  # any change is the typical call's
    if estimate.loss <= rule.threshold:
        return Finding("mean", "improved" if extra < -rule.threshold else "pass", reason, figures)
    if extra < 0:
        return Finding("mean", "pass", reason, figures)
    verdict = rule.verdict(estimate)
    certain = verdict == "regressed"
    processes = params.WITNESSES if certain else params.BEST_OF_PROCESSES + 1
    reason += f". That is {-change:.1f}% less speed, " + (
        f"beyond the tolerance of {rule.tolerance_pct:g}%" if certain else "which may be noise"
    )
    settled = evidence.processes >= processes + (extra < params.GROSS_RARE_COST)
    return Finding("mean", verdict, reason, figures, settled)
