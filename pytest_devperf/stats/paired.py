"""The slowdown of the head against the base, from the turns that they took.

A pair's slowdown is the mean of two medians of log ratios: where the base went first, and where the
head did. The prior for the spread between pairs is an offset, plus the error of those medians.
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
from .spread import MEDIAN_SE, Spread, mad_sd


class _Pair(NamedTuple):
    slowdown: float
    offset_sd: float  # the error that more turns would not reduce
    sampling_sd: float  # the error that they would


def launch_offset_sd(description: CaseInfo, device: str) -> float:
    """The further offset that a pair has on a GPU, counting one launch for each operator."""
    if device == "cpu":
        return 0.0
    launches = max(sum(description.trace.operators.values()) if description.trace else 0, 1)
    share = launches * params.LAUNCH_GAP_SECONDS / description.call_seconds
    return min(share, params.USUAL_LAUNCH_SD)


def paired_estimate(
    base: Sequence[Reading], head: Sequence[Reading], launch_sd: float = 0.0
) -> Estimate:
    """Each pair of processes has a reading for each side, with a block for each round."""
    pairs = list(itertools.starmap(_pair, zip(base, head, strict=True)))
    slowdowns = tuple(pair.slowdown for pair in pairs)
    variance = statistics.fmean(pair.offset_sd**2 + pair.sampling_sd**2 for pair in pairs)
    return Estimate(slowdowns, Spread(math.sqrt(variance + launch_sd**2), params.GUESS_DF))


def has_enough_turns(base: Reading, head: Reading) -> bool:
    """Whether more of them would hardly improve this pair's metric, or would take too long."""
    if sum(block.elapsed for block in head) > params.PAIR_SECONDS:
        return True
    if len(head) < params.BLOCKS:
        return False
    pair = _pair(base, head)
    return pair.sampling_sd < pair.offset_sd


def _pair(base: Reading, head: Reading) -> _Pair:
    orders = _log_ratios(base, head)
    # A drifting machine biases the two orders in opposite directions, so their mean cancels it.
    slowdown = statistics.fmean(map(statistics.median, orders))
    sd = mad_sd([*itertools.chain(*orders)], slowdown)
    turns = sum(len(block.samples) for block in head)  # each is in two ratios
    # Noisy calls also have larger offsets.
    offset_sd = math.hypot(params.USUAL_SD, params.OFFSET_PER_RATIO_SD * sd)
    return _Pair(slowdown, offset_sd, MEDIAN_SE * sd / math.sqrt(turns))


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
