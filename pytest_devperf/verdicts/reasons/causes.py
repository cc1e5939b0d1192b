"""Explaining a slowdown: by its counts, by its machine code, and by where its time goes."""

import math

from ...records.baseline import Baseline
from ...records.measurement import CallSummary, Measurement
from ...records.metrics import WorkMetrics
from ...stats import parameters as params
from ...stats.attribution import Blame, agreed_blames, only_at
from ...units import format_size, format_slowing, listed
from ..checks.kernel import KernelCheck
from ..evidence import Evidence
from . import count_changes
from .call_sites import grown_lines, module_in_words

_EXPLAINING = 0.25  # of a slowdown; counts that have grown less are not its cause


def trace_difference(before: CallSummary | None, now: CallSummary | None) -> str:
    """Such as `new: aten::clone ×1, 16 MiB more allocated`. Empty if nothing is known to differ."""
    if before is None or now is None:
        return ""
    names = sorted(before.operators.keys() | now.operators.keys())
    counts = [(name, before.operators.get(name, 0), now.operators.get(name, 0)) for name in names]
    groups = {
        "new": [f"{name} ×{new}" for name, old, new in counts if not old],
        "more": [f"{name} ×{new} (was ×{old})" for name, old, new in counts if new > old > 0],
        "fewer": [f"{name} ×{new} (was ×{old})" for name, old, new in counts if old > new > 0],
        "gone": [f"{name} ×{old}" for name, old, new in counts if not new],
    }
    operators = "; ".join(f"{label}: {listed(own, 4)}" for label, own in groups.items() if own)
    growth = now.allocated_bytes - before.allocated_bytes
    memory = f"{format_size(abs(growth))} {'more' if growth > 0 else 'less'} allocated"
    old = before.choices or {}
    new = now.choices or {}
    tuned = [
        f"the autotuner chose ({new[name]}) for {name}, and had chosen ({old[name]})"
        for name in new
        if old.get(name, new[name]) != new[name]
    ]
    return ", ".join(filter(None, [*tuned[:2], operators, memory if growth else ""]))


def counts_explained(
    effect: str, evidence: Evidence, before: WorkMetrics, now: WorkMetrics
) -> list[str]:
    """The effect with its cause, and then its place."""
    cause = count_changes.cause(before, now, evidence.measurement.description.counts)
    return [f"{effect}: {cause}" if cause else effect, count_changes.call_site(before, now)]


def slowing_explained(evidence: Evidence) -> list[str]:
    """The same for a slowdown. Counts come first, since they have no noise."""
    baseline = evidence.baseline
    measurement = evidence.measurement
    assert baseline
    assert evidence.estimate
    ratio = evidence.estimate.time_ratio
    effect = format_slowing(ratio)
    compared = KernelCheck().judge(evidence)
    machine_code = compared.reason.removeprefix("kernel: ") if compared else ""
    found = blames_for(baseline, measurement, ratio)
    place = _chiefly(found[0]) if found else ""
    work = _explaining_work(baseline, measurement, ratio)
    if work:
        lead, counted_place = counts_explained(effect, evidence, *work)
        return [lead, counted_place or place, machine_code]
    cause = _uncounted_cause(baseline.trace, measurement.description.trace)
    if compared and compared.kind == "news":
        return [f"{effect}: {machine_code}", place]
    return [f"{effect}: {cause}", place, machine_code]


def blames_for(baseline: Baseline, measurement: Measurement, ratio: float) -> list[Blame]:
    """Where the extra time went, as far as several processes and the counts agree."""
    if not baseline.shares or len(measurement.breakdowns) < params.AGREEING_PROCESSES:
        return []
    found = agreed_blames(baseline.shares, measurement.breakdowns, ratio)
    work = _explaining_work(baseline, measurement, ratio)
    if not work:
        return found
    before, now = work
    return only_at(grown_lines(before.sites, now.sites), found)


def _explaining_work(
    baseline: Baseline, measurement: Measurement, ratio: float
) -> tuple[WorkMetrics, WorkMetrics] | None:
    """Its counts before and now, if their growth can account for the slowdown."""
    before = baseline.metrics.work
    now = measurement.description.observations.metrics.work
    if not (before and now and before.cost_us and now.cost_us):
        return None
    growth = math.log(now.cost_us / before.cost_us)
    return (before, now) if growth > _EXPLAINING * math.log(ratio) else None


def _uncounted_cause(before: CallSummary | None, now: CallSummary | None) -> str:
    if before is None or now is None:
        return "its operators were not traced"
    difference = trace_difference(before, now)
    if difference:
        return difference
    if now.choices:
        kernels = listed(sorted(now.choices))
        return f"the same autotuned configurations ran slower ({kernels})"
    if not now.operators:
        return "it calls no torch operator, so the time went into its own or compiled code"
    slower = f"the same operators ran slower ({listed(sorted(now.operators), 3)})"
    return f"{slower}, or the Python between them did"


def _chiefly(blame: Blame) -> str:
    module = module_in_words(blame.module)
    if not blame.places:
        return f"{blame.share:.0%} of the extra time is in {module}"
    place = blame.places[0]
    what = f"{place.what} at {place.line}" if place.line else place.what
    if blame.module:
        return f"{blame.share:.0%} of the extra time is in {module}, led by {what}"
    return f"{place.share:.0%} of the extra time is spent on {what}"
