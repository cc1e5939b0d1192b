"""The tolerance that a machine supports, from runs of unchanged code."""

from collections.abc import Iterable

from ...records.baseline import Baseline
from ...stats import parameters as params
from ...stats.decision import DecisionRule
from ...stats.estimate import Estimate, change_pct
from ...stats.spread import Spread

STEPS_PCT = (2.5, 5, 10, 15, 20, 30, 50)


def supported_tolerance(
    baselines: Iterable[Baseline], changes_pct: Iterable[float]
) -> float | None:
    """The least at which noise neither hides a slowdown nor looks like one, if any is."""
    rule = DecisionRule(0)
    hidden = -change_pct(max(rule.detectable(_unchanged(baseline)) for baseline in baselines))
    needed = max([hidden, *map(abs, changes_pct)])
    return next((step for step in STEPS_PCT if step >= needed), None)


def _unchanged(baseline: Baseline) -> Estimate:
    prior = Spread(baseline.spread, baseline.processes - 1 + params.POOLED_DF)
    return Estimate((0.0,), prior, baseline.processes)
