"""The loss against a stored baseline, corrected for the machine's state.

The baseline had m processes with an SD of s₀ between them, and this run has n. y, w, x, s and v
are those of `probe_model.py`.

    L[j]    the winsorized mean of y - w·x in process j, with weights 1 / (s² + STATE_PENALTY v(x))
    L       the Hodges-Lehmann estimate of L[1..n]: the median of all pairwise means
    s_p²    (Σ (L[j] - L)² + d prior²) / (n - 1 + d), where d = m + BASELINE_EXTRA_DF
    SE²     s_p²/n + s₀²/m + v(mean x), plus a drift on ranks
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
from .probe_model import ProbeModel, has_reference
from .robust import Array, moderated_sd, winsorized_means


class _Case(NamedTuple):
    baseline: Baseline
    measurement: Measurement
    probes: tuple[str, ...]  # in the order of the baseline's precision rows


def stored_estimates(pairs: Sequence[tuple[Baseline, Measurement]]) -> list[Estimate]:
    cases = [_Case(old, new, _shared_probes(old, new)) for old, new in pairs]
    return in_batches(cases, lambda c: (c.probes, c.measurement.readings.shape), _estimated)


def _shared_probes(baseline: Baseline, measurement: Measurement) -> tuple[str, ...]:
    """A baseline with other probes than today's is compared without a correction."""
    probes = baseline.probes
    usable = probes.keys() <= set(measurement.readings.probes)
    return tuple(sorted(probes, key=lambda name: len(probes[name].precision))) if usable else ()


def _estimated(cases: list[_Case]) -> Iterator[Estimate]:
    names = cases[0].probes
    processes = cases[0].measurement.readings.processes
    origins, stored = _stored_models([case.baseline for case in cases], names)
    points = np.array([c.measurement.readings.points(names) for c in cases]) - origins[:, None]
    model = stored.posterior(points)
    sd = model.block_sd
    if sd is None:
        sd = np.array([[max(params.ASSUMED_BLOCK_SD, c.baseline.spread_pct / 100)] for c in cases])

    # Inverse-variance weights favour the blocks from a state like the baseline's.
    weights = 1 / (sd**2 + params.STATE_PENALTY * model.correction_variance(points[..., 1:]))
    losses = winsorized_means(model.levels(points), weights, sd, processes).tolist()
    for blocks in processes:
        weights[:, blocks] /= weights[:, blocks].sum(axis=1, keepdims=True) * len(processes)
    shift = weights[:, None] @ points[..., 1:]
    columns = sd, model.correction(shift), model.correction_variance(shift)
    for case, own, figures in zip(cases, losses, np.hstack(columns).tolist(), strict=True):
        yield _estimate(case, own, *figures)


def _estimate(
    case: _Case, losses: list[float], block_sd: float, correction: float, variance: float
) -> Estimate:
    baseline = case.baseline
    description = case.measurement.description
    spread = baseline.spread_pct / 100
    prior_sd = max(spread, params.PRIOR_SD_SHARE * math.hypot(params.MIN_PROCESS_SD, block_sd))
    drift = params.REFERENCE_DRIFT_SD if has_reference(case.probes) else params.LAUNCH_DRIFT_SD
    if description.work.group == 1:
        drift = 0.0
    other_torch = baseline.software.get("torch") != description.software.get("torch")
    # On ranks some of the probes are collectives.
    through_torch = "torch" in description.probe_versions or (bool(drift) and other_torch)
    return Estimate(
        losses=tuple(losses),
        process_sd=moderated_sd(losses, prior_sd, baseline.processes + params.BASELINE_EXTRA_DF),
        systematic_sd=math.sqrt(spread**2 / baseline.processes + variance + drift**2),
        correction_sd=math.sqrt(variance),
        correction=correction,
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
        microseconds.append([baseline.latency_us, *[probe.microseconds for probe in probes]])
        weights.append([probe.weight for probe in probes])
        triangles.append([value for probe in probes for value in probe.precision])
    factors = np.zeros((len(baselines), count, count))
    factors[:, np.tri(count, dtype=bool)] = triangles
    model = ProbeModel(np.array(weights), factors @ factors.swapaxes(1, 2))
    return np.log(np.array(microseconds) / 1e6), model
