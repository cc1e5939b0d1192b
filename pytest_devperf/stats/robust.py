"""Estimators of location and scale that outliers can't move far."""

import itertools
import math
import statistics
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from . import parameters as params

Array = npt.NDArray[np.float64]

MAD_TO_SD = 1.4826  # 1 / Φ⁻¹(3/4), which makes the MAD of normal noise equal its SD
MEDIAN_SE = 1.25  # √(π/2): a median's standard error over a mean's, for normal noise


def hodges_lehmann(values: Sequence[float]) -> float:
    """The median of (x[i] + x[j]) / 2 over all i ≤ j. It is nearly as efficient as the mean."""
    pairs = itertools.combinations_with_replacement(values, 2)
    return statistics.median([left + right for left, right in pairs]) / 2


def mad_sd(values: Sequence[float], centre: float) -> float:
    """The SD as estimated from the median absolute deviation (MAD)."""
    return MAD_TO_SD * statistics.median(abs(value - centre) for value in values)


def moderated_sd(values: Sequence[float], prior_sd: float, prior_df: float) -> float:
    """√((Σd² + df·prior²) / (n - 1 + df)), with the largest deviation d winsorized."""
    centre = hodges_lehmann(values)
    deviations = sorted(abs(value - centre) for value in values)
    if len(values) >= params.OUTLIER_VALUES:
        deviations[-1] = min(deviations[-1], params.OUTLIER_CLIP * max(deviations[-2], prior_sd))
    squares = sum(deviation**2 for deviation in deviations)
    return math.sqrt((squares + prior_df * prior_sd**2) / (len(values) - 1 + prior_df))


def median_and_sd(values: Array, least_sd: float = params.MIN_BLOCK_SD) -> tuple[Array, Array]:
    """Each row's median and MAD-based SD, as columns."""
    median = _median(values)
    return median, MAD_TO_SD * _median(np.abs(values - median)) + least_sd


def winsorized_means(values: Array, weights: Array, sd: Array, groups: list[slice]) -> Array:
    """For each row, each group's weighted mean, after clipping around its weighted median."""
    rows = np.arange(len(values))[:, None]
    means = []
    for group in groups:
        order = values[:, group].argsort(axis=1)
        own = values[:, group][rows, order]
        shares = weights[:, group][rows, order]
        running = shares.cumsum(axis=1)
        median = own[rows, (running < running[:, -1:] / 2).sum(axis=1, keepdims=True)]
        reach = params.BLOCK_CLIP * np.maximum(sd, median_and_sd(own)[1])
        means.append((own.clip(median - reach, median + reach) * shares).sum(1) / running[:, -1])
    return np.transpose(means)


def _median(values: Array) -> Array:
    ordered = np.sort(values)  # np.median is slow for one row
    middle = values.shape[1] // 2
    return (ordered[:, middle, None] + ordered[:, -1 - middle, None]) / 2
