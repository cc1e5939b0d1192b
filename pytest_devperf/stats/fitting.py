"""From measurements to baselines."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from ..records.baseline import Baseline, Probe
from ..records.measurement import Measurement, PeakBandwidth
from ..units import significant
from .batches import in_batches
from .estimate import pooled_sd, typical
from .probe_model import Response, centres

# What to expect of the spread between processes, before they have shown it.
LEAST_SPREAD = 0.012
_LEAST_SPREAD_OF_LAUNCHES = 0.05
FEW_BLOCKS_SCATTER = 0.025  # assumed where too few blocks fit the budget to tell

_Case = tuple[Measurement, PeakBandwidth]


def fit(measurement: Measurement, limit: PeakBandwidth) -> Baseline:
    return fit_all([(measurement, limit)])[0]


def fit_all(cases: Sequence[_Case]) -> list[Baseline]:
    return in_batches(cases, lambda case: case[0].readings.shape, _fitted)


def _fitted(cases: list[_Case]) -> Iterator[Baseline]:
    first = cases[0][0].readings
    points = np.array([measurement.readings.points(first.probes) for measurement, _ in cases])
    response = Response.unknown(len(cases), len(first.probes)).learnt_from(points)
    scatter = response.scatter
    if scatter is None:
        scatter = np.full((len(cases), 1), FEW_BLOCKS_SCATTER)
    corrected, states = response.corrected(points), points[..., 1:].mean(axis=1, keepdims=True)
    levels = corrected + response.correction(states)  # all in the machine's average state
    by_process = centres(levels, np.ones_like(levels), scatter, first.processes)
    probes = zip(
        (np.exp(states[:, 0]) * 1e6).tolist(),
        response.weights.tolist(),
        np.linalg.cholesky(response.precision).tolist(),
        strict=True,
    )
    for case, own, block_scatter, numbers in zip(cases, by_process, scatter, probes, strict=True):
        yield _baseline(*case, own, block_scatter.item(), _probes(first.probes, *numbers))


def _probes(
    names: Sequence[str], microseconds: list[float], weights: list[float], factor: list[list[float]]
) -> dict[str, Probe]:
    return {
        name: Probe(
            significant(microseconds[index], 4),
            round(weights[index], 3),
            tuple([significant(value, 3) for value in factor[index][: index + 1]]),
        )
        for index, name in enumerate(names)
    }


def _baseline(
    measurement: Measurement,
    limit: PeakBandwidth,
    levels: list[float],
    scatter: float,
    probes: dict[str, Probe],
) -> Baseline:
    description, speedup = measurement.description, measurement.readings.speedup
    seconds = math.exp(typical(levels))
    least = LEAST_SPREAD if description.work.group == 1 else _LEAST_SPREAD_OF_LAUNCHES
    return Baseline(
        signature=description.signature,
        latency_us=significant(seconds * 1e6),
        utilization_pct=significant(description.work.utilization(seconds, limit.gbps), 4),
        limit=limit,
        processes=len(levels),
        spread_pct=significant(100 * pooled_sd(levels, math.hypot(least, scatter), worth=3), 3),
        probes=probes,
        trace=description.trace,
        software=description.software,
        speedup=speedup and significant(speedup, 3),
    )
