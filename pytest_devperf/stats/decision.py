"""Which verdict an estimate supports, and whether another process could change it."""

import math
from dataclasses import dataclass

from ..records.finding import SHARP_TOLERANCE_PCT, Verdict
from . import parameters as params
from .estimate import Estimate, t_quantile


@dataclass(frozen=True)
class DecisionRule:
    """A one-sided group sequential t-test with a minimum effect size.

    There is an analysis after each process from the second on. The final one spends half of the
    case's error rate, and the interim ones share the other half.
    """

    tolerance_pct: float
    cases: int = 1  # Bonferroni's correction divides the run's error rate among them
    most_processes: int = params.MOST_PROCESSES
    is_strict: bool = False  # a slowdown beyond the tolerance doesn't pass, even if it may be noise

    @property
    def threshold(self) -> float:
        """The tolerance as a slowdown."""
        return -math.log1p(-self.tolerance_pct / 100)

    @property
    def ruled_out(self) -> float:
        """The slowdown that a pass must rule out."""
        return params.RULED_OUT * self.threshold

    def verdict(self, estimate: Estimate) -> Verdict:
        boundary = self.boundary(estimate, len(estimate.slowdowns))
        if estimate.low > max(boundary, self.threshold):
            return "regressed"
        if self.is_gain(estimate) and -estimate.high > self._last_boundary(estimate):
            return "improved"
        if self.is_in_doubt(estimate):
            return "inconclusive"
        if self.upper_bound(estimate) <= self.ruled_out:
            return "pass"
        return "inconclusive"

    def is_settled(self, estimate: Estimate) -> bool:
        """A pass stops for futility. What is inconclusive fails, so it gets all the processes."""
        processes = len(estimate.slowdowns)
        verdict = self.verdict(estimate)
        if verdict == "regressed" or processes >= self.most_processes:
            return True
        if self.is_strict and processes < params.MEDIAN_PROCESSES:
            return False  # one process can be lucky by as much as the change has cost
        if verdict == "inconclusive" or (processes == 1 and self.is_gain(estimate)):
            return False  # an offset of one process may look like a gain, and may hide a slowdown
        plausible = estimate.high + params.PASS_Z * estimate.sampling_error
        last_margin = params.PASS_Z * estimate.standard_error_with(self.most_processes)
        return plausible < min(self.detectable(estimate), self.ruled_out - last_margin)

    def boundary(self, estimate: Estimate, processes: int) -> float:
        """The slowdown that noise alone would exceed at this analysis, with its error rate."""
        rate = params.FALSE_ALARM_RATE / max(self.cases, params.MIN_CASES)
        interim_analyses = self.most_processes - 2
        if processes == 1 < self.most_processes:
            return math.inf
        if processes < self.most_processes:
            rate /= 2 * interim_analyses
        elif interim_analyses > 0:
            rate /= 2
        df = estimate.degrees_of_freedom_with(processes)
        return t_quantile(rate, df) * estimate.standard_error_with(processes)

    def detectable(self, estimate: Estimate) -> float:
        """The smallest slowdown that would fail with all the processes."""
        return max(self._last_boundary(estimate), self.threshold)

    def upper_bound(self, estimate: Estimate) -> float:
        """The largest plausible slowdown. A correction's error counts twice, for its tails."""
        return estimate.high + params.PASS_Z * estimate.standard_error + estimate.correction_sd

    def is_gain(self, estimate: Estimate) -> bool:
        """Whether it reads faster by more than the tolerance."""
        return -estimate.high > math.log1p(self.tolerance_pct / 100)

    def is_in_doubt(self, estimate: Estimate) -> bool:
        """The probes get credit for only half, as they may have met a state that is new to them."""
        return self.is_strict and estimate.high + max(estimate.correction, 0) / 2 > self.threshold

    def is_clearly_fine(self, estimate: Estimate) -> bool:
        """Whether it raises no suspicion. A gain does, since it may be the machine's."""
        return estimate.high < params.SUSPICIOUS * self.threshold and not self.is_gain(estimate)

    def _last_boundary(self, estimate: Estimate) -> float:
        return self.boundary(estimate, max(self.most_processes, len(estimate.slowdowns)))


def is_far_slower(stored: Estimate) -> bool:
    """No state of the machine excuses this, and a cause outside the tree may have no other sign."""
    return stored.slowdown >= math.log(params.FAR_SLOWER)


def most_pairs(tolerance_pct: float) -> int:
    """Pairs share no error, so more of them can resolve a tighter tolerance."""
    tightness = SHARP_TOLERANCE_PCT / max(tolerance_pct, params.TIGHTEST_TOLERANCE_PCT)
    return round(params.MOST_PROCESSES * max(tightness, 1))
