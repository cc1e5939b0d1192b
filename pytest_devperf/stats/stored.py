"""How new readings compare with a baseline, once the machine's state is allowed for."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ..records.baseline import Baseline
from ..records.measurement import CaseInfo
from ..records.packing import PackedReadings
from ..records.readings import Reading
from ..records.result import Result
from .batches import in_batches
from .estimate import Estimate, pooled_sd
from .fitting import FEW_BLOCKS_SCATTER, LEAST_SPREAD
from .probe_model import Array, Response, centres

_DRIFT_OF_LAUNCHES = 0.07  # shared by launches close in time; one-threaded probes miss it
_MISFIT = 0.15  # the share of a correction by which a straight line may be wrong


class _Case(NamedTuple):
    baseline: Baseline
    description: CaseInfo
    readings: PackedReadings
    probes: tuple[str, ...]  # in the order of the baseline's precision rows


def estimate_of(baseline: Baseline, description: CaseInfo, readings: Sequence[Reading]) -> Estimate:
    return next(_estimated([_case(baseline, description, readings)]))


def estimates_of(results: Sequence[Result]) -> list[Estimate | None]:
    """None for a result that lacks a baseline or a measurement."""
    cases = [
        _case(r.baseline, r.measurement.description, r.measurement.readings)
        for r in results
        if r.baseline and r.measurement
    ]
    found = iter(in_batches(cases, lambda case: (case.probes, case.readings.shape), _estimated))
    return [next(found) if r.baseline and r.measurement else None for r in results]


def _case(baseline: Baseline, description: CaseInfo, readings: Sequence[Reading]) -> _Case:
    packed, probes = PackedReadings.of(readings), baseline.probes
    # A release with other probes can still compare, without a correction.
    usable = probes.keys() <= set(packed.probes)
    names = sorted(probes, key=lambda name: len(probes[name].precision)) if usable else []
    return _Case(baseline, description, packed, tuple(names))


def _estimated(cases: list[_Case]) -> Iterator[Estimate]:
    names, processes = cases[0].probes, cases[0].readings.processes
    origins, stored = _stored([case.baseline for case in cases], names)
    points = np.array([case.readings.points(names) for case in cases]) - origins[:, None]
    response = stored.learnt_from(points)
    scatter = response.scatter
    if scatter is None:
        scatter = np.array([[max(FEW_BLOCKS_SCATTER, c.baseline.spread_pct / 100)] for c in cases])

    # Blocks from a state like the baseline's need the least correction, and count most.
    say = 1 / (scatter**2 + 4 * _correction_variance(response, points[..., 1:]))
    losses = centres(response.corrected(points), say, scatter, processes)
    for rows in processes:
        say[:, rows] /= say[:, rows].sum(axis=1, keepdims=True) * len(processes)
    shift = say[:, None] @ points[..., 1:]
    columns = scatter, response.correction(shift), _correction_variance(response, shift)
    for case, own, figures in zip(cases, losses, np.hstack(columns).tolist(), strict=True):
        yield _estimate(case, own, *figures)


def _estimate(
    case: _Case, losses: list[float], scatter: float, correction: float, state_variance: float
) -> Estimate:
    baseline, description = case.baseline, case.description
    spread = baseline.spread_pct / 100
    expected = max(spread, math.hypot(LEAST_SPREAD, scatter) * 0.8)
    drift = _DRIFT_OF_LAUNCHES if description.work.group > 1 else 0
    through_torch = "torch" in description.probe_versions
    return Estimate(
        losses=tuple(losses),
        process_sd=pooled_sd(losses, expected, worth=baseline.processes + 2),
        lasting_sd=math.sqrt(spread**2 / baseline.processes + state_variance + drift**2),
        state_sd=math.sqrt(state_variance),
        correction=correction,
        doubtful_probes=through_torch or baseline.probes_differ(description),
    )


def _stored(baselines: list[Baseline], names: Sequence[str]) -> tuple[Array, Response]:
    """Each baseline as a point, and its response."""
    count, microseconds, weights, triangles = len(names), [], [], []
    for baseline in baselines:
        probes = [baseline.probes[name] for name in names]
        microseconds.append([baseline.latency_us, *[probe.microseconds for probe in probes]])
        weights.append([probe.weight for probe in probes])
        triangles.append([value for probe in probes for value in probe.precision])
    factors = np.zeros((len(baselines), count, count))
    factors[:, np.tri(count, dtype=bool)] = triangles
    response = Response(np.array(weights), factors @ factors.swapaxes(1, 2))
    return np.log(np.array(microseconds) / 1e6), response


def _correction_variance(response: Response, shifts: Array) -> Array:
    size = (np.abs(shifts) @ np.abs(response.weights)[..., None])[..., 0]
    return np.asarray(response.doubt(shifts) + (_MISFIT * size) ** 2)
