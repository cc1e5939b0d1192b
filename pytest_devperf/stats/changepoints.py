"""Steps and drift in one case's levels over many runs: binary segmentation, beside a line."""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from . import parameters as params
from .spread import MAD_TO_SD, Array

_LEAST_RUNS = 2  # on each side of a step
_LEAST_DRIFTING = 8  # in fewer runs a line can't be told from a step
_WINDOWS = 3, 8, 24, 1 << 30  # short ones find a step that was soon taken back


class Change(NamedTuple):
    at: int  # the place of the first run with the new level
    slowdown: float  # the logarithm of the ratio of the times
    drift: tuple[int, int] | None = None  # its first and last run, if it was gradual


def changes_in(levels: Array, series: int = 1) -> list[Change]:
    """`series` is how many are searched, among which the chance of a false finding is divided."""
    if len(levels) < 2 * _LEAST_RUNS:
        return []
    sd = max(noise_of(levels), params.MIN_RUN_SD)
    chance = params.FALSE_ALARM_RATE / max(series, params.MIN_CASES) / len(levels)
    search = _Search(_without_spikes(levels, sd), sd, -NormalDist().inv_cdf(chance / 2))
    search.split(0, len(levels))
    return search.changes()


def noise_of(levels: Array) -> float:
    """From differences between near runs, of which a step spoils few."""
    lags = (1, 2, 3)[: max(len(levels) // 6, 1)]
    differences = np.concatenate([levels[lag:] - levels[:-lag] for lag in lags])
    rough = MAD_TO_SD * float(np.median(np.abs(differences)))
    usual = differences[np.abs(differences) <= 4 * rough]
    return float(np.sqrt(np.mean(usual**2) / 2))


def _without_spikes(levels: Array, sd: float) -> Array:
    padded = np.concatenate([levels[2:3], levels, levels[-3:-2]])
    medians = np.median([padded[:-2], padded[1:-1], padded[2:]], axis=0)
    return levels.clip(medians - params.SPIKE_CLIP * sd, medians + params.SPIKE_CLIP * sd)


class _Search:
    def __init__(self, levels: Array, sd: float, z: float) -> None:
        self._levels = levels
        self._sd = sd
        self._z = z
        self._cuts = [0, len(levels)]
        self._slopes: dict[tuple[int, int], float] = {}  # of the stretches that drift

    def split(self, start: int, end: int) -> None:
        own = self._levels[start:end]
        step = self._best_step(own)
        places = np.arange(len(own)) - (len(own) - 1) / 2
        slope = float(own @ places / (places @ places)) if len(own) >= _LEAST_DRIFTING else 0.0
        rise = abs(slope) * (len(own) - 1)
        about_line = own - slope * places
        error = math.sqrt(3) * float(self._error(len(own) / 2, len(own) / 2))  # of a line's rise
        drifts = rise > max(params.LEAST_CHANGE, self._z * error)
        if drifts and step:
            about_step = sum(len(part) * part.var() for part in np.split(own, [step]))
            drifts = len(own) * about_line.var() < about_step and not self._best_step(about_line)
        if drifts:
            self._slopes[start, end] = slope
        elif step:
            self._cuts.append(start + step)
            self.split(start, start + step)
            self.split(start + step, end)

    def _error(self, before: float | Array, after: float | Array) -> Array:
        """Of the difference between the means of so many runs. A few may all be disturbed."""
        variance = sum(self._sd**2 * (1 / runs + 2 / runs**2) for runs in (before, after))
        return np.asarray(np.sqrt(variance + params.WANDER_SD**2))

    def _best_step(self, own: Array) -> int:
        """Zero if none stands out."""
        cuts = np.arange(_LEAST_RUNS, len(own) - _LEAST_RUNS + 1)
        sums = np.append(0, own.cumsum())
        best = 0.0
        place = 0
        for window in _WINDOWS if len(cuts) else ():
            before = np.minimum(cuts, window)
            after = np.minimum(len(own) - cuts, window)
            rise = (sums[cuts + after] - sums[cuts]) / after - (
                sums[cuts] - sums[cuts - before]
            ) / before
            clear = np.abs(rise) > np.maximum(
                self._z * self._error(before, after), params.LEAST_CHANGE
            )
            scores = clear * rise**2 / (1 / before + 1 / after)
            if scores.max() > best:
                best = scores.max()
                place = int(cuts[scores.argmax()])
        return place

    def _steps(self, cuts: list[int]) -> list[tuple[Change, float]]:
        return [self._step(*three) for three in zip(cuts, cuts[1:], cuts[2:], strict=False)]

    def changes(self) -> list[Change]:
        """An early cut may prove idle once the later ones are made, so the weakest go."""
        cuts = sorted(self._cuts)
        while steps := self._steps(cuts):
            weakest, margin = min(steps, key=lambda step: step[1])
            if margin >= 1:
                break
            cuts.remove(weakest.at)
        found = [step for step, _ in steps]
        for (start, end), slope in self._slopes.items():
            noticeable = start + min(math.ceil(params.LEAST_CHANGE / abs(slope)), end - 1 - start)
            found.append(Change(noticeable, slope * (end - 1 - start), (start, end - 1)))
        return sorted(found, key=lambda change: change.at)

    def _step(self, start: int, cut: int, end: int) -> tuple[Change, float]:
        """With its size over the least that counts."""
        before = self._levels[start:cut]
        after = self._levels[cut:end]
        tilts = (
            self._slopes.get(span, 0) * (span[1] - span[0]) / 2
            for span in ((start, cut), (cut, end))
        )
        slowdown = float(after.mean() - before.mean()) - sum(tilts)
        least = max(self._z * float(self._error(len(before), len(after))), params.LEAST_CHANGE)
        return Change(cut, slowdown), abs(slowdown) / least
