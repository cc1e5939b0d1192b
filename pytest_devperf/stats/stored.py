"""The slowdown against a stored baseline, corrected for the machine's state.

A process's slowdown is the median of its blocks' levels, as `probe_model.py` corrects them. The
prior for their spread is the baseline's, widened by the noise that today's blocks show.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..records.baseline import Baseline
from ..records.measurement import Measurement
from . import parameters as params
from .batches import in_batches
from .estimate import Estimate
from .probe_model import COPIES_PROBE, ProbeModel
from .spread import Array, Spread, medians_by


class _Case(NamedTuple):
    baseline: Baseline
    measurement: Measurement
    probes: tuple[str, ...]  # in the order of the baseline's precision rows


def estimates_of(pairs: Sequence[tuple[Baseline | None, Measurement]]) -> list[Estimate | None]:
    """There is none unless both sides have a time."""
    timed = {
        index: (old, new)
        for index, (old, new) in enumerate(pairs)
        if old and old.is_timed and new.is_timed
    }
    estimates = dict(zip(timed, stored_estimates(list(timed.values())), strict=True))
    return [estimates.get(index) for index in range(len(pairs))]


def stored_estimates(pairs: Sequence[tuple[Baseline, Measurement]]) -> list[Estimate]:
    cases = [_Case(old, new, _shared_probes(old, new)) for old, new in pairs]
    return in_batches(cases, lambda c: (c.probes, c.measurement.readings.shape), _estimated)


def _shared_probes(baseline: Baseline, measurement: Measurement) -> tuple[str, ...]:
    """A baseline with other probes than today's is compared without a correction."""
    names = sorted(baseline.probes, key=lambda name: len(baseline.probes[name].precision))
    measured = measurement.readings.probes
    if names[-1:] == [COPIES_PROBE] and COPIES_PROBE not in measured:
        names.pop()  # the code no longer lets its inputs be rotated
    return tuple(names) if set(names) <= set(measured) else ()


def _estimated(cases: list[_Case]) -> Iterator[Estimate]:
    names = cases[0].probes
    processes = cases[0].measurement.readings.processes
    origins, stored = _stored_models([case.baseline for case in cases], names)
    points = np.array([c.measurement.readings.points(names) for c in cases]) - origins[:, None]
    model = stored.posterior(points)
    slowdowns = medians_by(model.levels(points), processes).tolist()
    block_errors = model.block_sd * math.sqrt(len(processes) / points.shape[1])
    shift = points[..., 1:].mean(axis=1, keepdims=True)
    columns = block_errors, model.correction(shift), model.correction_variance(shift)
    for case, own, figures in zip(cases, slowdowns, np.hstack(columns).tolist(), strict=True):
        yield _estimate(case, own, *figures)


def _estimate(
    case: _Case, slowdowns: list[float], block_error: float, correction: float, variance: float
) -> Estimate:
    baseline = case.baseline
    description = case.measurement.description
    df = baseline.processes - 1 + params.POOLED_DF
    other_torch = baseline.software.get("torch") != description.software.get("torch")
    # On ranks some of the probes are collectives.
    on_ranks = description.work.group > 1
    through_torch = "torch" in description.probe_versions or (on_ranks and other_torch)
    return Estimate(
        slowdowns=tuple(slowdowns),
        prior=Spread(math.hypot(baseline.spread, block_error), df),
        baseline_processes=baseline.processes,
        correction=correction,
        correction_sd=math.sqrt(variance),
        probes_may_differ=through_torch or baseline.probes_differ(description),
    )


def _stored_models(baselines: list[Baseline], names: Sequence[str]) -> tuple[Array, ProbeModel]:
    """Each baseline as a point, and its model."""
    count = len(names)
    microseconds = []
    weights = []
    triangles = []
    for baseline in baselines:
        probes = [baseline.probes[name] for name in names]
        microseconds.append([baseline.seconds * 1e6, *[probe.microseconds for probe in probes]])
        weights.append([probe.weight for probe in probes])
        triangles.append([value for probe in probes for value in probe.precision])
    factors = np.zeros((len(baselines), count, count))
    factors[:, np.tri(count, dtype=bool)] = triangles
    model = ProbeModel.unfitted(np.array(weights), factors @ factors.swapaxes(1, 2))
    return np.log(np.array(microseconds) / 1e6), model
