"""Student's t distribution, for whole degrees of freedom."""

import functools
import math


@functools.cache
def t_quantile(tail: float, df: int) -> float:
    """The value that t exceeds with this probability, by bisection on its angle."""
    low = 0.0
    high = math.pi / 2
    for _ in range(50):
        middle = (low + high) / 2
        if 1 - _within(middle, df) > 2 * tail:
            low = middle
        else:
            high = middle
    return math.sqrt(df) * math.tan(low)


def _within(angle: float, df: int) -> float:
    """P(|t| < √df tan(angle)), from Abramowitz and Stegun's formulas 26.7.3 and 26.7.4."""
    cosine = math.cos(angle)
    is_odd = df % 2 == 1
    term = cosine if is_odd else 1.0
    series = 0.0
    for power in range(df % 2, df - 1, 2):
        series += term
        term *= cosine**2 * (power + 1) / (power + 2)
    if is_odd:
        return 2 / math.pi * (angle + math.sin(angle) * series)
    return math.sin(angle) * series
