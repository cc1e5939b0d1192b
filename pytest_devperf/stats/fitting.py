"""Fitting a baseline to a measurement."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..records.baseline import Baseline, Probe
from ..records.breakdown import shares_of
from ..records.limits import PeakBandwidth
from ..records.measurement import Measurement
from ..records.observation import Figures, summary
from ..units import significant
from . import parameters as params
from .batches import in_batches
from .probe_model import ProbeModel, fitted_probes
from .robust import hodges_lehmann, moderated_sd, winsorized_means

_Case = tuple[Measurement, PeakBandwidth]


class Fit(NamedTuple):
    """A baseline, and how far the processes behind it disagree."""

    baseline: Baseline
    spread: float  # the stored SD or the plain one, whichever is larger, so no outlier is hidden


def fit_baseline(measurement: Measurement, limit: PeakBandwidth) -> Baseline:
    return fit_baselines([(measurement, limit)])[0].baseline


def fit_baselines(cases: Sequence[_Case]) -> list[Fit]:
    return in_batches(cases, lambda case: case[0].readings.shape, _fitted)


def with_known_spread(new: Baseline, old: Baseline | None) -> Baseline:
    """A few processes may agree by chance, so they never replace a wider spread from more."""
    if not old or old.signature != new.signature:
        return new
    rests_on_less = new.processes < old.processes and new.spread_pct < old.spread_pct
    if new.processes == 1 or (rests_on_less and new.processes < params.LEAST_RECORDINGS):
        return dataclasses.replace(new, spread_pct=old.spread_pct)
    return new


def figures_of(measurement: Measurement) -> dict[str, Figures]:
    """What a baseline keeps for the checks beside the time."""
    return {name: summary(measurement.observations(name)) for name in measurement.observed_checks}


def _fitted(cases: list[_Case]) -> Iterator[Fit]:
    first = cases[0][0].readings
    names = fitted_probes(first.probes)
    points = np.array([measurement.readings.points(names) for measurement, _ in cases])
    model = ProbeModel.prior(len(cases), len(names)).posterior(points)
    sd = model.block_sd
    if sd is None:
        sd = np.full((len(cases), 1), params.ASSUMED_BLOCK_SD)
    states = points[..., 1:].mean(axis=1, keepdims=True)
    levels = model.levels(points) + model.correction(states)  # in the machine's average state
    by_process = winsorized_means(levels, np.ones_like(levels), sd, first.processes)
    plain_sds = by_process.std(axis=1, ddof=len(first) > 1)
    microseconds = (np.exp(states[:, 0]) * 1e6).tolist()
    weights = model.weights.tolist()
    factors = np.linalg.cholesky(model.precision).tolist()
    for index, case in enumerate(cases):
        probes = dict(_probes(names, microseconds[index], weights[index], factors[index]))
        baseline = _baseline(case, by_process[index].tolist(), sd[index].item(), probes)
        yield Fit(baseline, max(baseline.spread_pct / 100, plain_sds[index].item()))


def _probes(
    names: Sequence[str], microseconds: list[float], weights: list[float], factor: list[list[float]]
) -> Iterator[tuple[str, Probe]]:
    for index, name in enumerate(names):
        row = tuple([significant(value, 3) for value in factor[index][: index + 1]])
        yield name, Probe(significant(microseconds[index], 4), round(weights[index], 3), row)


def _baseline(case: _Case, levels: list[float], sd: float, probes: dict[str, Probe]) -> Baseline:
    """`levels` has one for each process, and `sd` is that of a single block."""
    measurement, limit = case
    description = measurement.description
    speedup = measurement.readings.speedup
    seconds = math.exp(hodges_lehmann(levels))
    least = params.MIN_PROCESS_SD if description.work.group == 1 else params.MIN_LAUNCH_SD
    spread = moderated_sd(levels, math.hypot(least, sd), params.PRIOR_DF)
    return Baseline(
        signature=description.signature,
        latency_us=significant(seconds * 1e6),
        utilization_pct=significant(description.work.utilization(seconds, limit.gbps), 4),
        limit=limit,
        processes=len(levels),
        spread_pct=significant(100 * spread, 3),
        probes=probes,
        trace=description.trace,
        software=description.software,
        speedup=significant(speedup, 3) if speedup else None,
        cache_is_stated=description.cache_is_stated or None,
        checks=figures_of(measurement) or None,
        shares=shares_of(measurement.breakdown) if measurement.breakdown else None,
    )
