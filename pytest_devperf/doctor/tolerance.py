"""The tolerance that a machine supports, from runs of unchanged code."""

import math
from collections.abc import Iterable

from ..records.baseline import Baseline
from ..stats import parameters as params
from ..stats.decision import DecisionRule

STEPS_PCT = (2.5, 5, 10, 15, 20, 30, 50)


def supported_tolerance(
    baselines: Iterable[Baseline], changes_pct: Iterable[float]
) -> float | None:
    """The least at which noise neither hides a loss nor looks like one, if any is."""
    errors = (
        each.spread_pct / 100 * math.sqrt(1 / each.processes + 1 / (params.PROCESSES + 1))
        for each in baselines
    )
    hidden = 100 * -math.expm1(-DecisionRule(0).critical_loss(max(errors)))
    needed = max([hidden, *map(abs, changes_pct)])
    return next((step for step in STEPS_PCT if step >= needed), None)
