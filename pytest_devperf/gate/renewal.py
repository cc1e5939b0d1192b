"""Which entry an update stores. One stays unless it has really moved, so small losses add up."""

import dataclasses
import math
from collections.abc import Sequence

from ..records.baseline import Baseline
from ..records.result import Result
from ..stats.decision import Rule
from ..stats.estimate import Estimate
from ..stats.fitting import fit_all
from ..stats.stored import estimates_of


def next_baselines(results: Sequence[Result], drops: bool) -> list[Baseline]:
    """Of results that were measured. Without `drops`, only gains and new cases move an entry."""
    estimates = estimates_of(results)
    kept = [_kept(*pair, drops) for pair in zip(results, estimates, strict=True)]
    moved = (result for result, entry in zip(results, kept, strict=True) if entry is None)
    fitted = iter(fit_all([(r.measurement, r.limit) for r in moved if r.measurement and r.limit]))
    return [
        entry or with_known_spread(next(fitted), result.baseline)
        for result, entry in zip(results, kept, strict=True)
    ]


def with_known_spread(new: Baseline, old: Baseline | None) -> Baseline:
    """One process can't show how processes differ, so an older entry's spread is the best guess."""
    if new.processes == 1 and old and old.signature == new.signature:
        return dataclasses.replace(new, spread_pct=old.spread_pct)
    return new


def _kept(result: Result, estimate: Estimate | None, drops: bool) -> Baseline | None:
    old, measurement, limit = result.baseline, result.measurement, result.limit
    assert measurement
    assert limit
    if old is None or estimate is None:
        return None
    rule = Rule(result.tolerance_pct or 0)
    gained = -estimate.loss > max(3 * estimate.error, rule.threshold / 2)
    outdated = (
        old.probes_differ(measurement.description)
        or old.probes.keys() != set(measurement.readings.probes)
        or old.processes == 1 < len(measurement.readings)
    )
    if gained or (drops and (outdated or result.outgrown or rule.might_fail_next(estimate))):
        return None
    measured = all(each.source.startswith("measured") for each in (old.limit, limit))
    if old.limit == limit or (measured and abs(math.log(limit.gbps / old.limit.gbps)) < 0.3):
        return old
    utilization = round(result.work.utilization(old.seconds, limit.gbps), 2)
    return dataclasses.replace(old, limit=limit, utilization_pct=utilization)
