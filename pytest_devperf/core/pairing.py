"""How much slower the head is than the base, from their turns."""

import math
import statistics
from collections.abc import Sequence

from .estimate import Estimate, pooled_sd, typical
from .readings import Reading

# Where their memory happens to lie gives two processes an offset for life.
_LEAST_OFFSET = 0.017
_OFFSET_PER_SCATTER = 0.25
_FEW_ROUNDS_SCATTER = 0.04
_MAD_TO_SD = 1.4826


def paired_estimate(base: Sequence[Reading], head: Sequence[Reading]) -> Estimate:
    """Each pair of processes has a reading for each side, with a block for each round."""
    losses, variances = [], []
    for before, after in zip(base, head, strict=True):
        ratios = [
            math.log(
                statistics.geometric_mean(new.samples) / statistics.geometric_mean(old.samples)
            )
            for old, new in zip(before, after, strict=True)
        ]
        losses.append(typical(ratios))
        scatter = _MAD_TO_SD * statistics.median(abs(ratio - losses[-1]) for ratio in ratios)
        if len(ratios) < 4:
            scatter = max(scatter, _FEW_ROUNDS_SCATTER)
        offset = math.hypot(_LEAST_OFFSET, _OFFSET_PER_SCATTER * scatter)
        variances.append(offset**2 + 1.2 * scatter**2 / len(ratios))
    expected = math.sqrt(statistics.mean(variances))
    return Estimate(tuple(losses), pooled_sd(losses, expected, worth=3), guessed_sd=True)
