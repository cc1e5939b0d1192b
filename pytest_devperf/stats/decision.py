"""When there is enough evidence, and what it shows."""

import math
from dataclasses import dataclass
from statistics import NormalDist

from ..records.result import Verdict
from .estimate import DISTURBED_SD, Estimate, change_pct, typical

DEFAULT_TOLERANCE, PAIRED_TOLERANCE = 10.0, 5.0

_RED_RUNS = 0.01  # the share of runs of unchanged code that may fail
_PASS_ERRORS, _GAIN_ERRORS = 1.5, 3.0
_PAIRS_MARGIN = 1.5  # errors
_TIGHTEST = 2.0  # percent; a tighter tolerance gets no more pairs than this one
_WELL_BEYOND = 1.25  # times the tolerance
_GROSS = 3.0  # times the least loss that fails


@dataclass(frozen=True)
class Rule:
    tolerance_pct: float
    cases: int = 1  # in the run; more cases get more confirmation, never a wider tolerance

    @property
    def threshold(self) -> float:
        return -math.log1p(-self.tolerance_pct / 100)

    def most_processes(self, estimate: Estimate) -> int:
        """Pairs have no error that lasts, so more of them pay off where the tolerance is tight."""
        usual = 4
        if estimate.paired:
            tightness = PAIRED_TOLERANCE / max(self.tolerance_pct, _TIGHTEST)
            usual = round(7 * max(tightness, 1))
        return usual + math.ceil(math.log10(max(self.cases, 10)))

    def is_clear(self, estimate: Estimate) -> bool:
        """Whether more samples would be wasted."""
        return self._clearly_passes(estimate) or self._clearly_fails(estimate)

    def may_pass(self, estimate: Estimate) -> bool:
        """Whether more samples could well clear it."""
        return estimate.loss_range[0] - estimate.error < self.threshold

    def needs_a_calmer_machine(self, estimate: Estimate) -> bool:
        """Whether it looks well beyond the tolerance, and the correction is a real doubt."""
        suspect = estimate.loss_range[0] > _WELL_BEYOND * self.threshold
        return suspect and estimate.state_sd > DISTURBED_SD

    def needs_another_process(self, estimate: Estimate) -> bool:
        processes, most = len(estimate.losses), self.most_processes(estimate)
        if processes >= most or self._clearly_passes(estimate):
            return False
        if processes == 1:
            return True
        # Where even a high estimate would not fail, more processes can only cost time.
        failing = self._failing_loss(estimate.error_with(most))
        doubt = (2 if estimate.paired else 1) * estimate.process_sd / math.sqrt(processes)
        if estimate.loss_range[1] + doubt < failing:
            unclear = self.verdict(estimate) == "inconclusive"
            return unclear and (processes < 3 or self.needs_a_calmer_machine(estimate))
        if not self._clearly_fails(estimate):
            return True
        witnesses = sum(loss > self.threshold for loss in estimate.losses)
        dissenters = processes - witnesses
        return witnesses < self._least_witnesses(estimate) + 2 * dissenters

    def verdict(self, estimate: Estimate) -> Verdict:
        (least, most), error = estimate.loss_range, estimate.error
        # The first process was singled out for looking slow, so the others must agree alone.
        confirmed = typical(estimate.losses[1:] or estimate.losses) + least - estimate.loss
        if least > self._failing_loss(error) and confirmed > self.threshold:
            return "regressed"
        if -most > max(math.log1p(self.tolerance_pct / 100), _GAIN_ERRORS * error):
            return "improved"
        if most <= self.threshold and self._rules_out_plain_loss(estimate):
            return "pass"
        return "inconclusive"

    def might_fail_next(self, estimate: Estimate) -> bool:
        """Whether the next run might well fail on this, unless it is recorded."""
        loss = estimate.loss_range[1]
        return loss + estimate.error > self.threshold and loss > 2 * estimate.error

    def detectable_pct(self, estimate: Estimate, can_confirm: bool) -> float:
        """The smallest drop that would have failed, after all the confirming that it would get."""
        processes = self.most_processes(estimate) if can_confirm else len(estimate.losses)
        return -change_pct(self._failing_loss(estimate.error_with(processes)))

    def _least_witnesses(self, estimate: Estimate) -> int:
        """Two show a gross loss. For a lesser one, the more cases, the more may agree by chance."""
        if estimate.loss_range[0] > _GROSS * self._failing_loss(estimate.error):
            return 2
        return max(3 if estimate.paired else 2, 1 + int(math.log10(max(self.cases, 10))))

    def _rules_out_plain_loss(self, estimate: Estimate) -> bool:
        """A pass must rule out twice the tolerance. A correction errs the most when it errs."""
        doubt = _PASS_ERRORS * estimate.error + estimate.state_sd
        return estimate.loss_range[1] + doubt < 2 * self.threshold

    def _failing_loss(self, error: float) -> float:
        sureness = -NormalDist().inv_cdf(_RED_RUNS / max(self.cases, 10))
        return max(self.threshold, sureness * error)

    def _clearly_passes(self, estimate: Estimate) -> bool:
        most, error = estimate.loss_range[1], estimate.error
        if not estimate.paired:
            return most + error / 2 < self.threshold and self._rules_out_plain_loss(estimate)
        # A pair's error is a guess, where a baseline's is measured, so it needs wider margins.
        if most > -_GAIN_ERRORS * error:  # a gain that may be noise is no comfort
            most = max(most, 0)
        return most + _PAIRS_MARGIN * error < self.threshold

    def _clearly_fails(self, estimate: Estimate) -> bool:
        return estimate.loss_range[0] - estimate.error > self._failing_loss(estimate.error)
