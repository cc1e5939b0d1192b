"""Acceptance: which entries an update stores. It follows the verdict, and never changes it."""

import collections
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ..checks import CHECKS
from ..checks.evidence import Evidence
from ..errors import InputError
from ..records.baseline import Baseline
from ..records.breakdown import shares_of
from ..records.codec import decode
from ..records.finding import Criteria
from ..records.result import Result
from ..stats import parameters as params
from ..stats.decision import DecisionRule
from ..stats.estimate import Estimate
from ..stats.fitting import Fit, figures_of, fit_baselines, with_known_spread
from ..stats.probe_model import fitted_probes
from ..stats.stored import stored_estimates
from ..store.baselines import BaselineStore
from ..store.tuning_table import TUNING, TunedKernel, put_winner, table_path
from ..units import counted, format_beside
from .verdict import judge


class Proposal(NamedTuple):
    """A result that was judged on all its processes, and the entry that it should have."""

    result: Result
    entry: Baseline
    too_noisy: str = ""  # why the entry must not be stored, if it must not

    @property
    def winner(self) -> TunedKernel | None:
        """The tuning table's new entry, if the case is a race that another candidate has won."""
        assert self.result.measurement
        encoded = self.result.measurement.details.get("tuning", {}).get("entry")
        return decode(TunedKernel, encoded) if encoded else None

    @property
    def is_a_change(self) -> bool:
        if self.too_noisy:
            return False
        return bool(self.entry != self.result.baseline or self.winner)

    def is_rough(self, processes: int) -> bool:
        """Whether it is a new entry from at least so many processes, which more would sharpen."""
        old = self.result.baseline
        entry = self.entry
        criteria = self.result.criteria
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
    estimates = iter(stored_estimates(compared))
    decided = []
    for old in results:
        evidence = _evidence(old, next(estimates) if old.baseline else None, len(results))
        result = judge(old, evidence)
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
    now = figures_of(result.measurement)
    time_has_moved = bool(result.baseline and entry.latency_us != result.baseline.latency_us)
    for check in CHECKS:
        if check.outdates(old.get(check.name, {}), now.get(check.name, {}), time_has_moved):
            moved.add(check.name)
    checks = old | {name: own for name, own in now.items() if name in moved or name not in old}
    breakdown = result.measurement.breakdown
    if not entry.shares and breakdown:
        entry = replace(entry, shares=shares_of(breakdown))
    return Proposal(result, replace(entry, checks=checks or None), too_noisy)


def accept(store: BaselineStore, proposals: Sequence[Proposal], recorded: float) -> list[Result]:
    """Write what has changed. Each result comes back with whether it was written, or why not.

    `recorded` is when the cases were measured, in seconds since 1970.
    """
    by_class = collections.defaultdict(list)
    for proposal in proposals:
        if proposal.is_a_change:
            by_class[proposal.result.origin.device_class].append(proposal)
    errors = {}
    for device_class, changes in by_class.items():
        try:
            _write(store, device_class, changes, recorded)
        except InputError as error:
            errors[device_class] = str(error)
    results = []
    for proposal in proposals:
        result = proposal.result
        if proposal.too_noisy:
            results.append(refused(result, proposal.too_noisy))
        elif proposal.is_a_change:
            cause = errors.get(result.origin.device_class, "")
            results.append(replace(result, recorded=not cause, not_recorded=cause))
        else:
            results.append(result)
    return results


def _write(
    store: BaselineStore, device_class: str, changes: list[Proposal], recorded: float
) -> None:
    winners = [change.winner for change in changes if change.winner]

    def put_winners(stored: dict[str, TunedKernel]) -> None:
        for winner in winners:
            put_winner(stored, winner, recorded)

    if winners:
        TUNING.change(table_path(store.folder, device_class), put_winners)
    entries = {change.result.origin.key: change.entry for change in changes}
    store.update(device_class, entries, recorded=recorded)


def refused(result: Result, cause: str) -> Result:
    """The result, marked as unfit to become a baseline."""
    return replace(result, recordable=False, not_recorded=cause)


def _evidence(result: Result, estimate: Estimate | None, cases: int) -> Evidence:
    assert result.measurement
    time = result.findings[0]  # or without that check, whatever says why the case is new
    criteria = result.criteria or Criteria(params.TOLERANCE_PCT)
    known = result.measurement, result.limit, criteria, int(time.figures.get("cases", cases))
    can_confirm = not result.origin.only_here
    return Evidence(*known, result.baseline, estimate, time.reason, can_confirm=can_confirm)


def _kept(evidence: Evidence, drops: bool) -> Baseline | None:
    """The stored entry, if it should stay."""
    old = evidence.baseline
    estimate = evidence.estimate
    limit = evidence.limit
    if not (old and estimate and limit):
        return None
    new = evidence.measurement
    rule = evidence.rule
    error = estimate.standard_error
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
