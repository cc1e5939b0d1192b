"""How much slower a case has become, and how sure that is."""

import functools
import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

DISTURBED_SD = 0.03


@dataclass(frozen=True)
class Estimate:
    """Losses are logarithms of time ratios: 0.105 is 10% less utilization."""

    losses: tuple[float, ...]  # by process; the first is the one that ran the test
    process_sd: float  # how far one process's figure strays
    lasting_sd: float = 0.0  # the error that more processes don't reduce
    state_sd: float = 0.0  # the part of that which is doubt about the correction
    paired: bool = False  # so no baseline tells this case's own spread
    correction: float = 0.0  # what was taken off for the machine's state
    doubtful_probes: bool = False  # the correction may be wrong, so the raw figure counts too

    @functools.cached_property
    def loss(self) -> float:
        return typical(self.losses)

    @property
    def loss_range(self) -> tuple[float, float]:
        raw = self.loss + self.correction if self.doubtful_probes else self.loss
        return min(self.loss, raw), max(self.loss, raw)

    @property
    def disturbed(self) -> bool:
        """Whether the machine is in a state that the baseline says little about."""
        return self.state_sd > max(DISTURBED_SD, self.process_sd)

    @property
    def error(self) -> float:
        return self.error_with(len(self.losses))

    def error_with(self, processes: int) -> float:
        return math.hypot(self.lasting_sd, self.process_sd / math.sqrt(processes))

    @property
    def change_pct(self) -> float:
        return change_pct(self.loss)


def change_pct(loss: float) -> float:
    return round(math.expm1(-loss) * 100, 2) + 0.0  # adding 0.0 turns -0.0 into 0.0


def typical(values: Sequence[float]) -> float:
    """The Hodges-Lehmann estimate: nearly as sharp as the mean, and one stray can't drag it."""
    pairs = itertools.combinations_with_replacement(values, 2)
    return statistics.median([left + right for left, right in pairs]) / 2


def pooled_sd(values: Sequence[float], expected: float, worth: float) -> float:
    """The values' standard deviation, pulled towards an expected one as if by `worth` values."""
    middle = typical(values)
    deviations = sorted(abs(value - middle) for value in values)
    if len(values) >= 4:  # as in `typical`, one stray doesn't decide
        deviations[-1] = min(deviations[-1], 2.5 * max(deviations[-2], expected))
    squares = sum(deviation**2 for deviation in deviations)
    return math.sqrt((squares + worth * expected**2) / (len(values) - 1 + worth))
