"""How much slower the head is than the base, from their turns."""

import math
import statistics
from collections.abc import Sequence

from .estimate import Estimate, pooled_sd
from .readings import Reading

# Where their memory happens to lie gives two processes an offset for life. A call of a few
# microseconds is mostly the interpreter's work, and feels that the most.
_LEAST_OFFSET, _SHORT_CALLS_OFFSET = 0.012, 0.03
_SHORT_CALL_SECONDS = 20e-6
_OFFSET_PER_SCATTER = 0.15
_FEW_ROUNDS_SCATTER = 0.05
_MAD_TO_SD = 1.4826
_MEDIANS_INEFFICIENCY = math.pi / 2


def paired_estimate(base: Sequence[Reading], head: Sequence[Reading]) -> Estimate:
    """Each pair of processes has a reading for each side, with a block for each round."""
    losses, variances = zip(*map(_pair, base, head), strict=True)
    expected = math.sqrt(statistics.fmean(variances))
    return Estimate(losses, pooled_sd(losses, expected, worth=3), paired=True)


def _pair(base: Reading, head: Reading) -> tuple[float, float]:
    """Its loss, and the variance of that. Each turn is held against the one right beside it."""
    by_order: dict[int, list[float]] = {}  # which side went first alternates
    for number, (old, new) in enumerate(zip(base, head, strict=True)):
        for half, (before, after) in enumerate(zip(old.samples, new.samples, strict=True)):
            by_order.setdefault((number + half) % 2, []).append(math.log(after / before))
    loss = statistics.fmean(map(statistics.median, by_order.values()))
    deviations = [abs(ratio - loss) for ratios in by_order.values() for ratio in ratios]
    scatter = _MAD_TO_SD * statistics.median(deviations)
    if len(base) < 4:
        scatter = max(scatter, _FEW_ROUNDS_SCATTER)
    least = _SHORT_CALLS_OFFSET if base[0].seconds < _SHORT_CALL_SECONDS else _LEAST_OFFSET
    offset = math.hypot(least, _OFFSET_PER_SCATTER * scatter)
    return loss, offset**2 + _MEDIANS_INEFFICIENCY * scatter**2 / len(deviations)
