"""The `mean` check: whether a long run of calls has become slower than its first call shows.

That happens through rare costs, through other threads, or on a path that later calls settle into.
"""

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from ...records.finding import Finding
from ...records.metrics import MeanMetrics, Metrics
from ...stats import parameters as params
from ...stats.estimate import Estimate, rounded_change_pct
from ...units import format_seconds, significant
from ..evidence import Evidence
from .check import Check

if TYPE_CHECKING:
    from ...calls.options import CaseOptions


class MeanCheck(Check):
    name = "mean"

    def needs_samples(self, options: "CaseOptions") -> bool:
        return True

    def outdates(self, stored: Metrics, now: Metrics, speed_has_moved: bool) -> bool:
        """Its metrics are multiples of the typical call's time."""
        knows_its_path = stored.mean and stored.mean.settled is not None
        return speed_has_moved or bool(
            now.mean and _has_later_path(now.mean) and not knows_its_path
        )

    def judge(self, evidence: Evidence) -> Finding | None:
        compared = evidence.before_and_now(lambda each: each.mean)
        typical = evidence.estimate
        if not (compared and typical):
            return None
        before, seen = compared
        # Interruptions only add, so the least of several processes counts.
        least = min(seen, key=lambda each: _multiple(each, before))
        old = _multiple(before, before)
        new = _multiple(least, before)
        extra = math.log(new / old)
        error = math.hypot(_error(before), _error(least), before.spread)
        slowdowns = (0.0,) * evidence.compared if evidence.is_same_code else typical.slowdowns
        estimate = replace(
            typical,
            slowdowns=tuple(slowdown + extra for slowdown in slowdowns),
            correction_sd=math.hypot(typical.correction_sd, error),
        )
        seconds = evidence.measurement.seconds_over_a_run(new)
        figures = {"baseline_mean_ratio": old, "mean_ratio": new}
        figures["change_pct"] = rounded_change_pct(estimate.slowdown)
        figures["mean_us"] = significant(seconds * 1e6)
        reason = _reason(least, seconds, evidence.measurement.seconds * old / typical.time_ratio)
        threshold = evidence.rule.threshold
        if abs(extra) <= max(params.RARE_SHARE, params.PASS_Z * error):
            return self.finding("pass", reason, figures)  # any change is the typical call's
        if estimate.slowdown <= threshold:
            return self.finding("improved" if extra < -threshold else "pass", reason, figures)
        if extra < 0:
            return self.finding("pass", reason, figures)
        return self._judge_slowdown(evidence, estimate, reason, figures)

    def _judge_slowdown(
        self, evidence: Evidence, estimate: Estimate, reason: str, figures: dict[str, float]
    ) -> Finding:
        rule = evidence.rule
        verdict = rule.verdict(estimate)
        reason += f". That is {-figures['change_pct']:.1f}% less speed, "
        if verdict == "regressed":
            reason += f"beyond the tolerance of {rule.tolerance_pct:g}%"
        else:
            reason += "which may be noise"
        # One process may mistake interruptions for a rare cost.
        is_confirmed = evidence.processes >= params.MEDIAN_PROCESSES or not evidence.can_confirm
        settled = is_confirmed and rule.is_settled(estimate)
        slowdown = estimate.slowdown if verdict == "regressed" else rule.upper_bound(estimate)
        return self.finding(verdict, reason, figures, settled, math.exp(slowdown))


def _has_later_path(mean: MeanMetrics) -> bool:
    return mean.settled not in (None, 1)


def _multiple(mean: MeanMetrics, before: MeanMetrics) -> float:
    """A long run's mean over the typical call. The later path counts if the baseline has one."""
    settled = 1 if before.settled is None or mean.settled is None else mean.settled
    return max(mean.ratio * settled, 1e-6)


def _reason(mean: MeanMetrics, seconds: float, seconds_before: float) -> str:
    now = format_seconds(seconds)
    reason = f"mean: a call takes {now} over a long run, and took {format_seconds(seconds_before)}"
    if mean.cause:
        reason += f"; {mean.cause}"
    if _has_later_path(mean):
        reason += "; later calls take another path than the first"
    return reason


def _error(mean: MeanMetrics) -> float:
    """As a share of the mean."""
    of_the_path = params.SHARE_SD if _has_later_path(mean) else 0
    return math.hypot(mean.error / max(mean.ratio, 1e-3), of_the_path)
