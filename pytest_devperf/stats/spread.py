"""The centre of some values and the spread between them, which outliers can't move far."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from . import parameters as params


class Spread(NamedTuple):
    """A standard deviation, with the degrees of freedom that it rests on."""

    sd: float
    df: int

    def pooled(self, other: "Spread") -> "Spread":
        """With a prior as one of the two, this is the moderated variance of Smyth (2004)."""
        df = self.df + other.df
        return Spread(math.sqrt((self.df * self.sd**2 + other.df * other.sd**2) / df), df)


def trimmed_mean(values: Sequence[float]) -> float:
    """Without the highest and the lowest fifth."""
    return statistics.fmean(_middle(values))


def spread_of(values: Sequence[float]) -> Spread:
    """The winsorized SD, scaled so that over √n it is the trimmed mean's standard error.

    That is the method of Tukey and McLaughlin (1963). Under five values it is the plain SD.
    """
    middle = _middle(values)
    kept = len(middle)
    if kept == 1:
        return Spread(0.0, 0)
    winsorized = [min(max(value, middle[0]), middle[-1]) for value in values]
    mean = statistics.fmean(winsorized)
    squares = sum((value - mean) ** 2 for value in winsorized)
    return Spread(math.sqrt(len(values) * squares / (kept * (kept - 1))), kept - 1)


def _middle(values: Sequence[float]) -> list[float]:
    trimmed = len(values) // 5
    return sorted(values)[trimmed : len(values) - trimmed]


Array = npt.NDArray[np.float64]

MAD_TO_SD = 1.4826  # 1 / Φ⁻¹(3/4), which makes the MAD of normal noise equal its SD
MEDIAN_SE = 1.25  # √(π/2): a median's standard error over a mean's, for normal noise


def mad_sd(values: Sequence[float], centre: float) -> float:
    """The SD as estimated from the median absolute deviation (MAD)."""
    return MAD_TO_SD * statistics.median(abs(value - centre) for value in values)


def median_and_sd(values: Array, least_sd: float = params.MIN_BLOCK_SD) -> tuple[Array, Array]:
    """Each row's median and MAD-based SD, as columns."""
    median = _median(values)
    return median, MAD_TO_SD * _median(np.abs(values - median)) + least_sd


def medians_by(values: Array, groups: list[slice]) -> Array:
    """For each row, the median of each group of columns."""
    return np.hstack([_median(values[:, group]) for group in groups])


def _median(values: Array) -> Array:
    ordered = np.sort(values)  # np.median is slow for one row
    middle = values.shape[1] // 2
    return (ordered[:, middle, None] + ordered[:, -1 - middle, None]) / 2
