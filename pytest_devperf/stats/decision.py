"""Which verdict an estimate of the loss supports."""

import math
from dataclasses import dataclass
from statistics import NormalDist

from ..records.finding import Verdict
from . import parameters as params
from .estimate import Estimate
from .robust import hodges_lehmann


@dataclass(frozen=True)
class DecisionRule:
    """A one-sided z-test with a minimum effect size, Bonferroni-corrected for a run's cases."""

    tolerance_pct: float
    cases: int = 1

    @property
    def threshold(self) -> float:
        """The tolerance as a loss."""
        return -math.log1p(-self.tolerance_pct / 100)

    @property
    def comparisons(self) -> int:
        return max(self.cases, params.MIN_CASES)

    def critical_loss(self, standard_error: float) -> float:
        """The smallest loss that fails."""
        z = -NormalDist().inv_cdf(params.FALSE_ALARM_RATE / self.comparisons)
        return max(self.threshold, z * standard_error)

    def upper_bound(self, estimate: Estimate) -> float:
        """The largest plausible loss. A correction's error has heavy tails, so it counts again."""
        return estimate.high + params.PASS_Z * estimate.standard_error + estimate.correction_sd

    @property
    def _gain(self) -> float:
        return math.log1p(self.tolerance_pct / 100)

    def is_gain(self, estimate: Estimate) -> bool:
        """Whether it reads faster by more than the tolerance."""
        return -estimate.high > self._gain

    def verdict(self, estimate: Estimate) -> Verdict:
        low = estimate.low
        high = estimate.high
        error = estimate.standard_error
        # The first process was selected for how it looked, so the others must agree without it.
        confirmed = hodges_lehmann(estimate.losses[1:] or estimate.losses) + low - estimate.loss
        if low > self.critical_loss(error) and confirmed > self.threshold:
            return "regressed"
        fresh_high = confirmed + high - low
        if self.is_gain(estimate) and -high > params.GAIN_Z * error and -fresh_high > self._gain:
            return "improved"
        if self.upper_bound(estimate) <= params.RULED_OUT * self.threshold:
            return "pass"
        return "inconclusive"
