"""Acceptance: which entries an update stores. It follows the verdict, and never changes it."""

import collections
import math
import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ...errors import InputError
from ...records.baseline import Baseline
from ...records.breakdown import shares_of
from ...records.codec import decode
from ...records.files.tuning_table import TUNING, TunedKernel, put_winner, table_path
from ...records.finding import Criteria
from ...records.metrics import Metrics
from ...records.result import Result
from ...stats import parameters as params
from ...stats.decision import is_far_slower
from ...stats.estimate import Estimate
from ...stats.fitting import Fit, fit_baselines, untimed_baseline, with_known_spread
from ...stats.probe_model import fitted_probes
from ...stats.stored import estimates_of
from ...units import counted, format_beside, significant
from ..checks.selection import CHECKS
from ..evidence import Evidence
from ..judging import judge
from .store import BASELINES, BaselineStore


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


def propose(results: Sequence[Result], drops: bool) -> list[Proposal]:
    """A metric moves only by its own check's verdict. So diffs are small, and slowdowns add up.

    Without `drops`, only gains and new cases move an entry.
    """
    estimates = estimates_of([(r.baseline, r.measurement) for r in results if r.measurement])
    fits = iter(fit_baselines([(r.timed, r.limit) for r in results if r.timed and r.limit]))
    proposals = []
    for first, estimate in zip(results, estimates, strict=True):
        evidence = _evidence(first, estimate, len(results))
        result = judge(first, evidence)
        if result.timed:
            proposal = _with_time(result, evidence, next(fits), drops)
        else:
            entry = result.baseline or untimed_baseline(evidence.measurement)
            if drops and evidence.version_difference:
                result = replace(result, baseline=None)  # so that all its metrics are taken anew
                entry = untimed_baseline(evidence.measurement)
            proposal = Proposal(result, entry)
        proposals.append(_with_metrics(proposal))
    return proposals


def _with_time(result: Result, evidence: Evidence, fit: Fit, drops: bool) -> Proposal:
    old = result.baseline
    estimate = evidence.estimate
    if not (old and estimate):
        return _replacement(result, fit, evidence.max_spread)
    verdict = "pass" if evidence.is_same_code else evidence.rule.verdict(estimate)
    has_more_work = any(finding.check == "work" for finding in result.failures)
    is_slower = verdict != "pass" or has_more_work or _might_fail_next_time(evidence, estimate)
    if verdict == "improved" or (drops and is_slower):
        return _replacement(result, fit, evidence.max_spread)
    fingerprint = old.fingerprint
    if drops and _needs_a_new_fingerprint(old, evidence):
        fingerprint = fit.baseline.fingerprint
    if drops and (result.verdict == "regressed" or _is_outdated(old, evidence)):
        # The time has passed, so what it has lost must still count towards the next failure.
        seconds = fit.baseline.seconds / max(math.exp(estimate.low), 1)
        entry = replace(_rescaled(fit.baseline, seconds, evidence), fingerprint=fingerprint)
        return _replacement(result, fit._replace(baseline=entry), evidence.max_spread)
    entry = old if _has_same_peak(old, evidence) else _rescaled(old, old.seconds, evidence)
    return Proposal(result, replace(entry, fingerprint=fingerprint))


def _might_fail_next_time(evidence: Evidence, estimate: Estimate) -> bool:
    """The old code will judge it more sharply than the stored time could."""
    if evidence.confirmation and evidence.confirmation.awaits_turns:
        return True
    highest = estimate.slowdown + params.PASS_Z * estimate.standard_error
    return estimate.paired and highest > evidence.rule.threshold


def _needs_a_new_fingerprint(old: Baseline, evidence: Evidence) -> bool:
    """While the old code can be run it stays the yardstick, so that small slowdowns add up."""
    confirmation = evidence.confirmation
    return not old.fingerprint or bool(confirmation and confirmation.by == "baseline")


def _is_outdated(old: Baseline, evidence: Evidence) -> bool:
    """Whether its probes or its spread are worse than a new entry's would be."""
    new = evidence.measurement
    probes = set(fitted_probes(new.readings.probes))
    other_probes = old.probes_differ(new.description) or old.probes.keys() != probes
    is_guessed = old.processes == 1 < evidence.processes
    return other_probes or is_guessed or old.spread > evidence.max_spread


def _has_same_peak(old: Baseline, evidence: Evidence) -> bool:
    limit = evidence.limit
    assert old.limit
    assert limit
    if all(each.source.startswith("measured") for each in (old.limit, limit)):
        return abs(math.log(limit.gbps / old.limit.gbps)) < params.SAME_PEAK
    return old.limit == limit


def _rescaled(entry: Baseline, seconds: float, evidence: Evidence) -> Baseline:
    """With this time, and this run's limit."""
    assert evidence.limit
    utilization = evidence.measurement.description.work.utilization(seconds, evidence.limit.gbps)
    return replace(
        entry,
        latency_us=significant(seconds * 1e6),
        utilization_pct=significant(utilization, 4),
        limit=evidence.limit,
    )


def _with_metrics(proposal: Proposal) -> Proposal:
    """Each check keeps its metrics too, unless it had none or they have really moved."""
    result, entry, too_noisy = proposal
    assert result.measurement
    before = result.baseline
    old = before.metrics if before else Metrics()
    moved = {f.check for f in result.findings if f.verdict in ("regressed", "improved")}
    now = result.measurement.metrics_to_store
    speed_has_moved = "work" in moved or bool(before and entry.latency_us != before.latency_us)
    for check in CHECKS:
        if check.outdates(old, now, speed_has_moved):
            moved.add(check.name)
    moved_or_new = moved | (now.by_check.keys() - old.by_check.keys())
    checks = replace(
        old, **{name: own for name, own in now.by_check.items() if name in moved_or_new}
    )
    description = result.measurement.description
    if moved:
        entry = replace(entry, trace=description.trace)
    if "triton" in description.software and "kernel" in moved_or_new:
        entry = replace(entry, software=entry.software | {"triton": description.software["triton"]})
    breakdown = result.measurement.breakdown
    if not entry.shares and breakdown:
        entry = replace(entry, shares=shares_of(breakdown))
    rate = result.compute_limit
    if rate and rate.source == "measured" and not entry.compute_limit:
        entry = replace(entry, compute_limit=rate)
    return Proposal(result, replace(entry, checks=checks or None), too_noisy)


def accept(
    store: BaselineStore, proposals: Sequence[Proposal], recorded: float, commit: str = ""
) -> list[Result]:
    """Write what has changed. Each result comes back with whether it was written, or why not.

    `recorded` is when the cases were measured, in seconds since 1970, and `commit` on what code.
    """
    recording = uuid.uuid4().hex[:12]
    by_class = collections.defaultdict(list)
    for proposal in proposals:
        if proposal.is_a_change:
            entry = _signed(proposal.entry, recording, commit)
            by_class[proposal.result.origin.device_class].append(proposal._replace(entry=entry))
    for device_class in {proposal.result.origin.device_class for proposal in proposals}:
        BASELINES.tidy(store.path(device_class))
        TUNING.tidy(table_path(store.folder, device_class))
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


def _signed(entry: Baseline, recording: str, commit: str) -> Baseline:
    """A fingerprint that an earlier update has written goes on naming that one."""
    fingerprint = entry.fingerprint
    if not fingerprint or fingerprint.recording:
        return entry
    return replace(entry, fingerprint=replace(fingerprint, recording=recording, commit=commit))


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
    criteria = result.criteria or Criteria()
    known = result.measurement, result.limit, criteria, int(time.figures.get("cases", cases))
    evidence = Evidence(*known, result.baseline, estimate, time.reason, can_confirm=False)
    if not estimate or is_far_slower(estimate):
        return evidence
    return evidence.confirmed_by(result.confirmation)


def _replacement(result: Result, fit: Fit, max_spread: float) -> Proposal:
    if fit.spread > max_spread:
        cause = (
            f"its time has a spread of {format_beside(100 * fit.spread, 100 * max_spread)}% "
            f"in {counted(fit.baseline.processes, 'process', 'processes')}, and a baseline needs "
            f"at most {max_spread:.0%}. Make each process do the same work, with seeded "
            "inputs, and record it on a calm machine. Or gate it in a paired run, with "
            "--devperf-against=main"
        )
        return Proposal(result, fit.baseline, cause)
    entry = with_known_spread(fit.baseline, result.baseline)
    return Proposal(result, entry if entry.spread <= max_spread else fit.baseline)
