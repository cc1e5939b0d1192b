"""Estimators of location and scale that outliers can't move far."""

import statistics
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from . import parameters as params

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
