"""Sequential stopping: when more samples, or another process, could still change a verdict."""

import math

from . import parameters as params
from .decision import DecisionRule
from .estimate import Estimate


def max_processes(rule: DecisionRule, estimate: Estimate) -> int:
    usual = params.PROCESSES
    if estimate.paired:
        tolerance = max(rule.tolerance_pct, params.TIGHTEST_TOLERANCE_PCT)
        usual = round(params.PAIRS * max(params.PAIRED_TOLERANCE_PCT / tolerance, 1))
    return usual + math.ceil(math.log10(rule.comparisons))


def needs_another_process(rule: DecisionRule, estimate: Estimate) -> bool:
    processes = len(estimate.losses)
    most = max_processes(rule, estimate)
    if processes < params.WITNESSES and rule.is_gain(estimate):
        return True  # an offset of the first process may look like one, and may hide a loss
    if processes >= most or _clearly_passes(rule, estimate):
        return False
    if processes == 1:
        return True
    # Stop for futility where even a high estimate would not fail with all the processes.
    z = params.PAIRED_FUTILITY_Z if estimate.paired else params.FUTILITY_Z
    high = estimate.high + z * estimate.process_sd / math.sqrt(processes)
    if high < rule.critical_loss(estimate.standard_error_with(most)):
        if estimate.high > rule.threshold and processes < params.BEST_OF_PROCESSES:
            return True
        return rule.verdict(estimate) == "inconclusive"  # which fails, so it gets all the evidence
    if not _clearly_fails(rule, estimate):
        return True
    witnesses = sum(loss > rule.threshold for loss in estimate.losses)
    to_outvote = params.WITNESSES_PER_DISSENTER * (processes - witnesses)
    return witnesses < _min_witnesses(rule, estimate) + to_outvote


def sampling_seconds(rule: DecisionRule, estimate: Estimate, max_time: float) -> float:
    """For how long in all one process should sample a case against its baseline."""
    if _is_clear(rule, estimate):
        return 0
    seconds = params.USEFUL_SECONDS
    if _may_pass(rule, estimate):
        seconds = params.SECONDS_TO_SAVE_A_START
    if _is_disturbed_suspect(rule, estimate):
        return max(seconds, params.SUSPECT_WAIT * max_time)
    if estimate.disturbed:
        return max(seconds, params.DISTURBED_WAIT * max_time)
    return seconds


def sampling_rounds(
    rule: DecisionRule, estimate: Estimate, precise: bool, may_save_a_start: bool
) -> int:
    """For how many rounds in all one pair should take turns."""
    if _is_clear(rule, estimate):
        return 0
    if may_save_a_start and _may_pass(rule, estimate):
        return params.ROUNDS_TO_SAVE_A_START
    return 0 if precise else params.USEFUL_ROUNDS


def _is_clear(rule: DecisionRule, estimate: Estimate) -> bool:
    return _clearly_passes(rule, estimate) or _clearly_fails(rule, estimate)


def _clearly_passes(rule: DecisionRule, estimate: Estimate) -> bool:
    high = estimate.high
    error = estimate.standard_error
    if not estimate.paired:
        within = high + params.CLEAR_PASS_Z * error < rule.threshold
        return within and rule.upper_bound(estimate) < params.CLEARLY_RULED_OUT * rule.threshold
    if high > -params.GAIN_Z * error:  # a gain that may be noise must not offset the margin
        high = max(high, 0)
    return high + params.PAIRED_PASS_Z * error < rule.threshold


def _clearly_fails(rule: DecisionRule, estimate: Estimate) -> bool:
    error = estimate.standard_error
    return estimate.low - params.CLEAR_FAIL_Z * error > rule.critical_loss(error)


def _may_pass(rule: DecisionRule, estimate: Estimate) -> bool:
    return estimate.low - estimate.standard_error < rule.threshold


def _is_disturbed_suspect(rule: DecisionRule, estimate: Estimate) -> bool:
    suspect = estimate.low > params.SUSPECT_LOSS * rule.threshold
    return suspect and estimate.correction_sd > params.DISTURBED_SD


def _min_witnesses(rule: DecisionRule, estimate: Estimate) -> int:
    """The more cases a run has, the more processes may agree on a small loss by chance."""
    if estimate.low > params.GROSS_LOSS * rule.critical_loss(estimate.standard_error):
        return params.WITNESSES
    least = params.PAIRED_WITNESSES if estimate.paired else params.WITNESSES
    return max(least, 1 + int(math.log10(rule.comparisons)))
