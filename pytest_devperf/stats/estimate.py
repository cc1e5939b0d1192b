"""How much slower a case has become, and the standard error of that.

The model has random effects for the run, the process and the block, nested in that order:

    y = level + r[run] + u[process] + e[block]

A process's slowdown is the median of its blocks, so its variance σ² holds both u's and e's. One run
can't show how runs differ, and so r is taken to vary as much as a process does, up to a limit.
With n processes now and m in the baseline, and v for the probes' correction:

    SE² = σ²/n + σ²/m + 2 min(σ, MAX_RUN_SD)² + v

The two sides of a pair share their run and have no baseline, which leaves σ²/n.
"""

import functools
import math
from dataclasses import dataclass

from . import parameters as params
from .spread import Spread, spread_of, trimmed_mean

_AS_GOOD_AS_NORMAL = 200  # degrees of freedom


@dataclass(frozen=True)
class Estimate:
    """A slowdown with its error. It is the logarithm of a time ratio: 0.105 is 10% less speed."""

    slowdowns: tuple[float, ...]  # one for each process or pair
    prior: Spread  # what was known of σ before these
    baseline_processes: int | None = None  # None in a paired run
    correction: float = 0.0  # what was taken off for the machine's state
    correction_sd: float = 0.0
    probes_may_differ: bool = (
        False  # their own speed may have changed, so the raw slowdown counts too
    )

    @property
    def paired(self) -> bool:
        return self.baseline_processes is None

    @functools.cached_property
    def slowdown(self) -> float:
        return trimmed_mean(self.slowdowns)

    @functools.cached_property
    def spread(self) -> Spread:
        return self.prior.pooled(spread_of(self.slowdowns))

    @property
    def time_ratio(self) -> float:
        return math.exp(self.slowdown)

    @property
    def low(self) -> float:
        """The slowdown, or the raw slowdown if that counts and is smaller."""
        return self.slowdown + min(self.correction, 0) if self.probes_may_differ else self.slowdown

    @property
    def high(self) -> float:
        """The slowdown, or the raw slowdown if that counts and is larger."""
        return self.slowdown + max(self.correction, 0) if self.probes_may_differ else self.slowdown

    @property
    def sampling_error(self) -> float:
        """What more processes can change. Later ones may find the machine calmer, too."""
        return self.spread.sd / math.sqrt(len(self.slowdowns)) + self.correction_sd

    @property
    def standard_error(self) -> float:
        return self.standard_error_with(len(self.slowdowns))

    def standard_error_with(self, processes: int) -> float:
        sd = self.spread.sd
        variance = sd**2 / processes + self.correction_sd**2
        if self.baseline_processes:
            variance += sd**2 / self.baseline_processes + 2 * min(sd, params.MAX_RUN_SD) ** 2
        return math.sqrt(variance)

    def degrees_of_freedom_with(self, processes: int) -> int:
        """By Satterthwaite's approximation, in which the correction's variance counts as known."""
        df = self.spread.df + max(processes - len(self.slowdowns), 0)
        total = self.standard_error_with(processes) ** 2
        estimated = total - self.correction_sd**2
        if estimated <= 0:
            return _AS_GOOD_AS_NORMAL
        return min(round(df * (total / estimated) ** 2), _AS_GOOD_AS_NORMAL)


def change_pct(slowdown: float) -> float:
    """The change in speed, and so in utilization. Negative is slower."""
    return math.expm1(-slowdown) * 100


def rounded_change_pct(slowdown: float) -> float:
    """As a finding stores it. Adding zero turns -0.0 into 0.0."""
    return round(change_pct(slowdown), 2) + 0.0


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
