"""Finding the costs that come once in many calls, among another tenant's interruptions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import parameters as params
from .spread import Array

LEAST_LAPS = 3  # of a period; with fewer, interruptions could fit it


class RareCost(NamedTuple):
    """How the mean call compares with the one that the `time` check measures."""

    ratio: float = 1.0
    period: float = 0.0  # in batches: exact if `events` is 0, and otherwise an average
    events: int = 0  # how many there were, if they came at irregular times


def unexplained_share(times: Sequence[float]) -> float:
    """The share of the time that lies in batches much slower than a neighbour."""
    padded = np.array([math.inf, *times, math.inf])
    own = padded[1:-1]
    beside = np.minimum(padded[:-2], padded[2:])
    return float((own - beside)[own > params.SPIKE * beside].sum() / own.sum())


def rare_cost(times: Sequence[float], cpu_times: Sequence[float], first_is_timed: bool) -> RareCost:
    """`cpu_times` may be empty. `first_is_timed` says that `time` measures the first batch."""
    level = _level(np.array(times))
    periodic = _periodic(np.array(times) / level, first_is_timed)
    irregular = _irregular(np.array(times) / level, np.array(cpu_times), level)
    explained = periodic.ratio < 1 or periodic.ratio - 1 >= (irregular.ratio - 1) / 2
    found = periodic if explained else irregular
    return found if abs(found.ratio - 1) > params.RARE_SHARE else RareCost()


def _level(times: Array) -> Array:
    """The running lower quartile, which follows a machine that changes its speed."""
    padded = np.pad(times, params.LEVEL_REACH, mode="reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, 2 * params.LEVEL_REACH + 1)
    return np.sort(windows)[:, params.LEVEL_REACH // 2]


def _periodic(times: Array, first_is_timed: bool) -> RareCost:
    """Fold the run at each period. A cost counts only if every lap has it in the same place."""
    best = RareCost()
    for period in range(2, min(len(times) // LEAST_LAPS, params.RAREST_PERIOD) + 1):
        laps = np.sort(times[: len(times) // period * period].reshape(-1, period), axis=0)
        phases = laps[(len(laps) - 1) // 4]
        usual = np.sort(phases)[(period - 1) // 2]
        if first_is_timed and phases[0] * params.SPIKE < usual:  # it is the only cheap one
            usual = phases[0]
        costly = phases > params.SPIKE * usual
        costly[costly] = _chance(laps, costly, phases[costly]) < params.CHANCE_FIT
        phases = np.where(costly, phases / usual, 1)
        ratio = float(phases.mean() / (phases[0] if first_is_timed else 1))
        # A multiple of the period fits as well, so a longer one must fit clearly better.
        if abs(math.log(ratio)) > params.LONGER_PERIOD_GAIN * abs(math.log(best.ratio)):
            best = RareCost(ratio, period)
    return best


def _chance(laps: Array, costly: NDArray[np.bool_], costs: Array) -> Array:
    """How often interruptions like those elsewhere would line up so, at any period up to this."""
    (count, period) = laps.shape
    others = np.sort(laps[:, ~costly], axis=None)
    shares = 1 - np.searchsorted(others, costs) / len(others)
    spared = (count - 1) // 4
    ways = math.log(math.comb(count, spared) * period**2)  # which a float can't hold
    with np.errstate(divide="ignore"):
        return np.asarray(np.exp(np.minimum(ways + (count - spared) * np.log(shares), 0)))


def _irregular(times: Array, cpu_times: Array, level: Array) -> RareCost:
    """Large costs of one size, which the process's own CPU time shows too."""
    if not len(cpu_times):
        return RareCost()
    own = np.minimum(times, 1 + (cpu_times - _level(cpu_times)) / level)
    spikes = own[own > params.IRREGULAR_SPIKE] - 1
    if len(spikes) >= params.LEAST_EVENTS:
        # The size that holds the middle of their time, since small interruptions are many.
        ordered = np.sort(spikes)
        typical = ordered[np.searchsorted(ordered.cumsum(), ordered.sum() / 2)]
        spikes = spikes[np.abs(np.log(spikes / typical)) < math.log(params.ALIKE_SPIKES)]
    if len(spikes) < params.LEAST_EVENTS:
        return RareCost()
    return RareCost(float(1 + spikes.sum() / len(times)), len(times) / len(spikes), len(spikes))
