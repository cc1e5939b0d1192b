"""The loss of the head against the base, from the turns that they took.

A pair of processes gives q log ratios, with a robust SD of s.

    L[j]    the mean of two medians: of the ratios where the base went first, and where the head did
    prior²  offset² + (OFFSET_PER_RATIO_SD s)² + PAIR_INEFFICIENCY² (1 + SMALL_SAMPLE_RATIOS/q) s²/q

L and its standard error follow as in `stored.py`, with d = PRIOR_DF and no baseline's error.
"""

import itertools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from ..records.measurement import CaseInfo
from ..records.readings import Reading
from . import parameters as params
from .estimate import Estimate
from .robust import mad_sd, moderated_sd


class _Pair(NamedTuple):
    loss: float
    offset_sd: float  # the error that more turns would not reduce
    sampling_sd: float  # the error that they would


def launch_offset_sd(description: CaseInfo, device: str) -> float:
    """The further offset that a pair has on a GPU, counting one launch for each operator."""
    if device == "cpu":
        return 0.0
    launches = max(sum(description.trace.operators.values()) if description.trace else 0, 1)
    share = launches * params.LAUNCH_GAP_SECONDS / description.call_seconds
    return min(share, params.MAX_LAUNCH_OFFSET_SD)


def paired_estimate(
    base: Sequence[Reading], head: Sequence[Reading], launch_sd: float = 0.0
) -> Estimate:
    """Each pair of processes has a reading for each side, with a block for each round."""
    pairs = list(itertools.starmap(_pair, zip(base, head, strict=True)))
    losses = tuple(pair.loss for pair in pairs)
    variance = statistics.fmean(pair.offset_sd**2 + pair.sampling_sd**2 for pair in pairs)
    prior_sd = math.sqrt(variance + launch_sd**2)
    return Estimate(losses, moderated_sd(losses, prior_sd, params.PRIOR_DF), paired=True)


def is_precise(base: Reading, head: Reading) -> bool:
    """Whether more turns would hardly improve this pair's figure."""
    pair = _pair(base, head)
    return pair.sampling_sd < params.PRECISE_PAIR * pair.offset_sd


def _pair(base: Reading, head: Reading) -> _Pair:
    orders = _log_ratios(base, head)
    # A drifting machine biases the two orders in opposite directions, so their mean cancels it.
    loss = statistics.fmean(map(statistics.median, orders))
    sd = mad_sd([*itertools.chain(*orders)], loss)
    count = sum(map(len, orders))
    if count < params.MIN_RATIOS:
        sd = max(sd, params.ASSUMED_RATIO_SD)
    short = base[0].seconds < params.SHORT_CALL_SECONDS
    least = params.SHORT_CALL_OFFSET_SD if short else params.PAIR_OFFSET_SD
    inflation = params.PAIR_INEFFICIENCY * math.sqrt(1 + params.SMALL_SAMPLE_RATIOS / count)
    offset_sd = math.hypot(least, params.OFFSET_PER_RATIO_SD * sd)
    return _Pair(loss, offset_sd, inflation * sd / math.sqrt(count))


def _log_ratios(base: Reading, head: Reading) -> list[list[float]]:
    """Of neighbouring turns, grouped by which side went first. The base leads even rounds."""
    base_first: list[tuple[float, float]] = []
    head_first: list[tuple[float, float]] = []
    for number, (old, new) in enumerate(zip(base, head, strict=True)):
        if number % 2 == 0:
            base_first += zip(old.samples, new.samples, strict=True)
            head_first += zip(old.samples[1:], new.samples[:-1], strict=True)
        else:
            head_first += zip(old.samples, new.samples, strict=True)
            base_first += zip(old.samples[:-1], new.samples[1:], strict=True)
    orders = filter(None, (base_first, head_first))
    return [[math.log(after / before) for before, after in order] for order in orders]
