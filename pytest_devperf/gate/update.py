"""Acceptance: which entries an update stores. It follows the verdict, and never changes it."""

import collections
import math
from collections.abc import Sequence
from dataclasses import replace
from operator import methodcaller
from typing import Any, NamedTuple

from ..errors import InputError
from ..records.baseline import Baseline
from ..records.breakdown import shares_of
from ..records.codec import decode
from ..records.finding import Criteria
from ..records.measurement import METHOD
from ..records.result import Result
from ..stats import parameters as params
from ..stats.decision import DecisionRule
from ..stats.estimate import Estimate
from ..stats.fitting import Fit, figures_of, fit_baselines, with_known_spread
from ..stats.probe_model import fitted_probes
from ..stats.stored import stored_estimates
from ..store.baselines import BaselineStore
from ..store.tuning_table import TUNING, TunedKernel, table_path
from ..units import counted, format_beside
from .confirm import judge
from .evidence import Evidence


class Proposal(NamedTuple):
    """A result that was judged on all its processes, and the entry that it should have."""

    result: Result
    entry: Baseline
    too_noisy: str = ""  # why the entry must not be stored, if it must not

    def is_rough(self, processes: int) -> bool:
        """Whether it is a new entry from at least so many processes, which more would sharpen."""
        old, entry, criteria = self.result.baseline, self.entry, self.result.criteria
        if self.too_noisy or entry.processes < processes or (old and old.probes == entry.probes):
            return False
        rule = DecisionRule(criteria.tolerance_pct if criteria else params.TOLERANCE_PCT)
        error = entry.spread_pct / 100 / math.sqrt(entry.processes)
        return error > params.BASELINE_ERROR * rule.threshold


def propose(results: Sequence[Result], drops: bool) -> list[Proposal]:
    """An entry stays unless it has really moved, so diffs are small and small losses add up.

    Without `drops`, only gains and new cases move an entry.
    """
    compared = [(r.baseline, r.measurement) for r in results if r.baseline and r.measurement]
    estimates, decided = iter(stored_estimates(compared)), []
    for old in results:
        evidence = _evidence(old, next(estimates) if old.baseline else None, len(results))
        result = judge(old, [evidence])
        failed = result.verdict == "regressed" or old.outgrown
        kept = None if drops and failed else _kept(evidence, drops)
        decided.append((result, evidence.max_spread, kept))
    moved = (result for result, _, entry in decided if entry is None)
    measured = [(r.measurement, r.limit) for r in moved if r.measurement and r.limit]
    fits = iter(fit_baselines(measured))
    proposals = (
        Proposal(result, entry) if entry else _replacement(result, next(fits), max_spread)
        for result, max_spread, entry in decided
    )
    return list(map(_with_figures, proposals))


def _with_figures(proposal: Proposal) -> Proposal:
    """Each check keeps its figures too, unless it had none or they have really moved."""
    result, entry, too_noisy = proposal
    assert result.measurement
    old = (result.baseline.checks or {}) if result.baseline else {}
    moved = {f.check for f in result.findings if f.verdict in ("regressed", "improved")}
    if result.baseline and entry.latency_us != result.baseline.latency_us:
        moved.add("mean")  # its figure is a multiple of that time
    now = figures_of(result.measurement)
    if now.get("compile", {}).get("graphs") and not old.get("compile", {}).get("graphs"):
        moved.add("compile")  # it passes, having been eager, and must be guarded from now on
    checks = old | {name: own for name, own in now.items() if name in moved or name not in old}
    if not entry.shares and (breakdown := result.measurement.breakdown):
        entry = replace(entry, shares=shares_of(breakdown))
    return Proposal(result, replace(entry, checks=checks or None), too_noisy)


def accept(store: BaselineStore, proposals: Sequence[Proposal]) -> list[Result]:
    """Write what has changed. Each result comes back with whether it was written, or why not."""
    baselines: dict[str, dict[str, Baseline]] = collections.defaultdict(dict)
    winners: dict[str, dict[str, TunedKernel]] = collections.defaultdict(dict)
    moved: dict[str, list[str]] = collections.defaultdict(list)
    changed, errors = [], {}
    for result, entry, too_noisy in proposals:
        assert result.measurement
        winner = result.measurement.details.get("tuning", {}).get("entry")
        changed.append(
            not too_noisy and bool(entry != result.baseline or winner or result.renamed_from)
        )
        if changed[-1]:
            baselines[result.origin.device_class][result.origin.key] = entry
            moved[result.origin.device_class].append(result.renamed_from)
        if changed[-1] and winner:
            winner = decode(TunedKernel, winner)
            winners[result.origin.device_class][winner.key] = winner
    for name, entries in baselines.items():
        try:
            if tuned := winners.get(name):
                TUNING.change(table_path(store.folder, name), methodcaller("update", tuned))
            store.update(name, entries, dropped=moved[name])
        except InputError as error:
            errors[name] = str(error)
    results = []
    for (result, _, too_noisy), wanted in zip(proposals, changed, strict=True):
        error_text = errors.get(result.origin.device_class, "") if wanted else ""
        facts: dict[str, Any] = {"recorded": wanted and not error_text, "not_recorded": error_text}
        results.append(refused(result, too_noisy) if too_noisy else replace(result, **facts))
    return results


def refused(result: Result, cause: str) -> Result:
    """The result, marked as unfit to become a baseline."""
    return replace(result, recordable=False, not_recorded=cause)


def _evidence(result: Result, estimate: Estimate | None, cases: int) -> Evidence:
    assert result.measurement
    time = result.findings[0]  # or without that check, whatever says why the case is new
    criteria = result.criteria or Criteria(params.TOLERANCE_PCT)
    known = result.measurement, result.limit, criteria, int(time.figures.get("cases", cases))
    can_confirm = not result.origin.only_here
    evidence = Evidence(*known, result.baseline, estimate, time.reason, can_confirm=can_confirm)
    return replace(evidence, renamed_from=result.renamed_from)


def _kept(evidence: Evidence, drops: bool) -> Baseline | None:
    """The stored entry, if it should stay."""
    old, estimate, limit = evidence.baseline, evidence.estimate, evidence.limit
    if not (old and estimate and limit):
        return None
    new, rule, error = evidence.measurement, evidence.rule, estimate.standard_error
    gained = -estimate.loss > max(params.GAIN_Z * error, params.RENEWAL_GAIN * rule.threshold)
    may_fail_next = estimate.high > max(rule.threshold - error, params.RENEWAL_LOSS_Z * error)
    probes = set(fitted_probes(new.readings.probes))
    other_probes = old.probes_differ(new.description) or old.probes.keys() != probes
    guessed = old.processes == 1 < evidence.processes
    poor_spread = guessed or old.spread_pct > 100 * evidence.max_spread
    if gained or (drops and (other_probes or poor_spread or may_fail_next)):
        return None
    measured = all(each.source.startswith("measured") for each in (old.limit, limit))
    similar = measured and abs(math.log(limit.gbps / old.limit.gbps)) < params.SAME_PEAK
    if drops and METHOD in new.description.software:  # or later state would make the case `new`
        old = replace(old, software=old.software | {METHOD: new.description.software[METHOD]})
    if old.limit == limit or similar:
        return old
    utilization = round(new.description.work.utilization(old.seconds, limit.gbps), 2)
    return replace(old, limit=limit, utilization_pct=utilization)


def _replacement(result: Result, fit: Fit, max_spread: float) -> Proposal:
    if fit.spread > max_spread:
        cause = (
            f"its time has a spread of {format_beside(100 * fit.spread, 100 * max_spread)}% "
            f"in {counted(fit.baseline.processes, 'process', 'processes')}, and a baseline needs "
            f"at most {max_spread:.0%}. Make each process do the same work, with seeded "
            "inputs, and record it on a calm machine"
        )
        return Proposal(result, fit.baseline, cause)
    entry = with_known_spread(fit.baseline, result.baseline)
    return Proposal(result, entry if entry.spread_pct <= 100 * max_spread else fit.baseline)
