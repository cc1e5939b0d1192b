"""Fitting a baseline to a measurement."""

import dataclasses
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..records.baseline import Baseline, Probe
from ..records.breakdown import shares_of
from ..records.measurement import Measurement
from ..records.peaks import PeakBandwidth
from ..units import significant
from . import parameters as params
from .batches import in_batches
from .probe_model import COPIES_PROBE, COPIES_PROBE_BYTES, ProbeModel, fitted_probes
from .spread import Array, Spread, medians_by, spread_of, trimmed_mean

_Case = tuple[Measurement, PeakBandwidth]


class Fit(NamedTuple):
    """A baseline, and how far the processes behind it disagree."""

    baseline: Baseline
    spread: float  # their plain SD, which hides no outlier


class _Levels(NamedTuple):
    by_process: list[float]  # the logarithm of the time, in the machine's average state
    probes: dict[str, Probe]


def untimed_baseline(measurement: Measurement) -> Baseline:
    description = measurement.description
    return Baseline(
        signature=description.signature,
        processes=measurement.processes,
        software=description.software,
        trace=description.trace,
        cache_is_stated=description.cache_is_stated or None,
        checks=measurement.metrics_to_store or None,
    )


def fit_baseline(measurement: Measurement, limit: PeakBandwidth) -> Baseline:
    return fit_baselines([(measurement, limit)])[0].baseline


def fit_baselines(cases: Sequence[_Case]) -> list[Fit]:
    """Each case's spread is moderated by that of the others, so that few processes will do."""
    measurements = [measurement for measurement, _ in cases]
    fitted = in_batches(measurements, lambda each: each.readings.shape, _levels)
    spreads = [spread_of(levels.by_process) for levels in fitted]
    on_ranks = [each.description.work.group > 1 for each in measurements]
    priors = {
        kind: _pooled([s for s, own in zip(spreads, on_ranks, strict=True) if own == kind], kind)
        for kind in set(on_ranks)
    }
    fits = []
    for case, levels, spread, kind in zip(cases, fitted, spreads, on_ranks, strict=True):
        sd = priors[kind].pooled(spread).sd
        plain_sd = float(np.std(levels.by_process, ddof=min(spread.df, 1)))
        fits.append(Fit(_baseline(case, levels, sd), plain_sd))
    return fits


def with_known_spread(new: Baseline, old: Baseline | None) -> Baseline:
    """Fewer processes may agree by chance, so they never replace a wider spread from more."""
    if not (old and old.is_timed and old.signature == new.signature):
        return new
    if new.processes < old.processes and (new.processes == 1 or new.spread < old.spread):
        return dataclasses.replace(new, spread_pct=old.spread_pct)
    return new


def _pooled(spreads: list[Spread], on_ranks: bool) -> Spread:
    """The suite's typical spread. Where few values show a small one, the usual one raises it."""
    usual = Spread(params.USUAL_LAUNCH_SD if on_ranks else params.USUAL_SD, params.GUESS_DF)
    median = statistics.median_low([spread.sd for spread in spreads if spread.df] or [0])
    typical = Spread(median, sum(spread.df for spread in spreads))
    return Spread(max(median, usual.pooled(typical).sd), params.POOLED_DF)


def _levels(cases: list[Measurement]) -> Iterator[_Levels]:
    first = cases[0].readings
    names = fitted_probes(first.probes)
    points = np.array([measurement.readings.points(names) for measurement in cases])
    streaming = _streaming_shares(cases, points) if COPIES_PROBE in names else None
    model = ProbeModel.prior(len(cases), len(names), streaming).posterior(points)
    states = points[..., 1:].mean(axis=1, keepdims=True)
    levels = medians_by(model.levels(points) + model.correction(states), first.processes).tolist()
    microseconds = (np.exp(states[:, 0]) * 1e6).tolist()
    weights = model.weights.tolist()
    factors = np.linalg.cholesky(model.precision).tolist()
    for index, own in enumerate(levels):
        probes = _probes(names, microseconds[index], weights[index], factors[index])
        yield _Levels(own, dict(probes))


def _streaming_shares(cases: list[Measurement], points: Array) -> Array:
    """The share of each case's time that reading its inputs takes, at the probe's rate."""
    probe_over_case = np.exp((points[..., -1] - points[..., 0]).mean(axis=1))
    sizes = np.array([each.description.work.read_bytes for each in cases], np.float64)
    return np.asarray((probe_over_case * sizes / COPIES_PROBE_BYTES).clip(0.01, 1))


def _probes(
    names: Sequence[str], microseconds: list[float], weights: list[float], factor: list[list[float]]
) -> Iterator[tuple[str, Probe]]:
    for index, name in enumerate(names):
        row = tuple([significant(value, 3) for value in factor[index][: index + 1]])
        yield name, Probe(significant(microseconds[index], 4), round(weights[index], 3), row)


def _baseline(case: _Case, levels: _Levels, sd: float) -> Baseline:
    measurement, limit = case
    seconds = math.exp(trimmed_mean(levels.by_process))
    speedup = measurement.readings.speedup
    utilization = measurement.description.work.utilization(seconds, limit.gbps)
    return dataclasses.replace(
        untimed_baseline(measurement),
        latency_us=significant(seconds * 1e6),
        utilization_pct=significant(utilization, 4),
        limit=limit,
        spread_pct=significant(100 * max(sd, params.MIN_BLOCK_SD), 3),
        probes=levels.probes,
        fingerprint=measurement.description.fingerprint,
        speedup=significant(speedup, 3) if speedup else None,
        shares=shares_of(measurement.breakdown) if measurement.breakdown else None,
    )
