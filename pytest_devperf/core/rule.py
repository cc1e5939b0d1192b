"""When there is enough evidence, and what it shows."""

import math
from dataclasses import dataclass
from statistics import NormalDist

from .estimate import Estimate, change_pct, typical
from .result import Verdict

DEFAULT_TOLERANCE, PAIRED_TOLERANCE = 10.0, 5.0

_RED_RUNS = 0.01  # the share of runs of unchanged code that may fail
_PASS_ERRORS, _GAIN_ERRORS = 1.5, 3.0


@dataclass(frozen=True)
class Rule:
    tolerance_pct: float
    cases: int = 1  # in the run; more cases get more confirmation, never a wider tolerance

    @property
    def threshold(self) -> float:
        return -math.log1p(-self.tolerance_pct / 100)

    @property
    def most_processes(self) -> int:
        return 4 + math.ceil(math.log10(max(self.cases, 10)))

    def is_clear(self, estimate: Estimate) -> bool:
        """Whether more samples would be wasted."""
        return self._clearly_passes(estimate) or self._clearly_fails(estimate)

    def needs_another_process(self, estimate: Estimate) -> bool:
        processes = len(estimate.losses)
        if processes >= self.most_processes or self._clearly_passes(estimate):
            return False
        if processes == 1:
            return True
        # Where even a high estimate would not fail, more processes can only cost time.
        failing = self._failing_loss(estimate.error_with(self.most_processes))
        if estimate.loss_range[1] + estimate.process_sd / math.sqrt(processes) / 2 < failing:
            return processes < 3 and self.verdict(estimate) == "inconclusive"
        # The first process was singled out for looking slow, so the others must agree alone.
        return not (self._clearly_fails(estimate) and min(estimate.losses) > self.threshold)

    def verdict(self, estimate: Estimate) -> Verdict:
        (least, most), error = estimate.loss_range, estimate.error
        confirmed = typical(estimate.losses[1:] or estimate.losses) + least - estimate.loss
        if least > self._failing_loss(error) and confirmed > self.threshold:
            return "regressed"
        if -most > max(math.log1p(self.tolerance_pct / 100), _GAIN_ERRORS * error):
            return "improved"
        if most <= self.threshold and self._rules_out_plain_loss(estimate):
            return "pass"
        return "inconclusive"

    def detectable_pct(self, estimate: Estimate, can_confirm: bool) -> float:
        """The smallest drop that would have failed, after all the confirming that it would get."""
        processes = self.most_processes if can_confirm else len(estimate.losses)
        return -change_pct(self._failing_loss(estimate.error_with(processes)))

    def _rules_out_plain_loss(self, estimate: Estimate) -> bool:
        """A pass must rule out twice the tolerance. A correction errs the most when it errs."""
        doubt = _PASS_ERRORS * estimate.error + estimate.state_sd
        return estimate.loss_range[1] + doubt < 2 * self.threshold

    def _failing_loss(self, error: float) -> float:
        sureness = -NormalDist().inv_cdf(_RED_RUNS / max(self.cases, 10))
        return max(self.threshold, sureness * error)

    def _clearly_passes(self, estimate: Estimate) -> bool:
        most, error = estimate.loss_range[1], estimate.error
        margin = error * (1.1 if estimate.guessed_sd else 0.5)
        return most + margin < self.threshold and self._rules_out_plain_loss(estimate)

    def _clearly_fails(self, estimate: Estimate) -> bool:
        return estimate.loss_range[0] - estimate.error > self._failing_loss(estimate.error)
