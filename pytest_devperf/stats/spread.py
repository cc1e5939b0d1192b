"""The centre of some processes' figures, and the spread between them."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple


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
