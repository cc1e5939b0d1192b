"""How much slower the head is than the base, from their turns."""

import itertools
import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from ..records.measurement import CaseInfo
from ..records.readings import Reading
from .estimate import Estimate, pooled_sd

# Where their code and memory happen to lie gives two processes an offset. A call of a few
# microseconds is mostly the interpreter's work, and feels that the most.
_LEAST_OFFSET, _SHORT_CALLS_OFFSET = 0.01, 0.02
_SHORT_CALL_SECONDS = 20e-6
_OFFSET_PER_SCATTER = 0.15
_SECONDS_PER_LAUNCH = 0.12e-6  # on a GPU, the gap between two kernels differs by process
_MOST_BY_LAUNCHES = 0.06  # views and the like launch nothing
_FEW_RATIOS, _FEW_RATIOS_SCATTER = 20, 0.05
_RATIOS_TO_KNOW_SCATTER = 10  # from few, it may come out low by chance
_MAD_TO_SD = 1.4826
_NOISE_PER_SCATTER = 1.6  # a median is less sharp than a mean, and two ratios share each turn


class _Pair(NamedTuple):
    loss: float
    offset: float  # the standard deviation that no further turns would reduce
    noise: float  # the one that they would


def launch_offset(description: CaseInfo, device: str) -> float:
    """The offset that its kernels' launches give a pair, counting one for each operator."""
    if device == "cpu":
        return 0.0
    launches = sum(description.trace.operators.values()) if description.trace else 0
    return min(max(launches, 1) * _SECONDS_PER_LAUNCH / description.call_seconds, _MOST_BY_LAUNCHES)


def paired_estimate(
    base: Sequence[Reading], head: Sequence[Reading], further_offset: float = 0.0
) -> Estimate:
    """Each pair of processes has a reading for each side, with a block for each round."""
    pairs = list(itertools.starmap(_pair, zip(base, head, strict=True)))
    losses = tuple(pair.loss for pair in pairs)
    variance = statistics.fmean(pair.offset**2 + pair.noise**2 for pair in pairs)
    expected = math.sqrt(variance + further_offset**2)
    return Estimate(losses, pooled_sd(losses, expected, worth=3), paired=True)


def is_sharp(base: Reading, head: Reading) -> bool:
    """Whether this pair has told nearly all that it can."""
    pair = _pair(base, head)
    return pair.noise < pair.offset / 2


def _pair(base: Reading, head: Reading) -> _Pair:
    orders = _ratios(base, head)
    loss = statistics.fmean(map(statistics.median, orders))  # a drift moves the two apart
    deviations = [abs(ratio - loss) for ratios in orders for ratio in ratios]
    scatter = _MAD_TO_SD * statistics.median(deviations)
    if len(deviations) < _FEW_RATIOS:
        scatter = max(scatter, _FEW_RATIOS_SCATTER)
    least = _SHORT_CALLS_OFFSET if base[0].seconds < _SHORT_CALL_SECONDS else _LEAST_OFFSET
    offset = math.hypot(least, _OFFSET_PER_SCATTER * scatter)
    count = len(deviations)
    noise = _NOISE_PER_SCATTER * scatter * math.sqrt((1 + _RATIOS_TO_KNOW_SCATTER / count) / count)
    return _Pair(loss, offset, noise)


def _ratios(base: Reading, head: Reading) -> list[list[float]]:
    """Each turn against those beside it, by which side went first. The base leads even rounds."""
    base_first: list[tuple[float, float]] = []
    head_first: list[tuple[float, float]] = []
    for number, (old, new) in enumerate(zip(base, head, strict=True)):
        if number % 2 == 0:
            base_first += zip(old.samples, new.samples, strict=True)
            head_first += zip(old.samples[1:], new.samples[:-1], strict=True)
        else:
            head_first += zip(old.samples, new.samples, strict=True)
            base_first += zip(old.samples[:-1], new.samples[1:], strict=True)
    return [
        [math.log(after / before) for before, after in order]
        for order in (base_first, head_first)
        if order
    ]
