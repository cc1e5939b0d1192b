"""How much slower a case has become, and the standard error of that."""

import functools
import math
from dataclasses import dataclass

from . import parameters as params
from .robust import hodges_lehmann


@dataclass(frozen=True)
class Estimate:
    """A loss with its error. A loss is the logarithm of a time ratio: 0.105 is 10% less speed."""

    losses: tuple[float, ...]  # one for each process or pair; the first ran the test
    process_sd: float  # between processes
    systematic_sd: float = 0.0  # the error that more processes don't reduce
    correction_sd: float = 0.0  # the part of that which comes from the correction
    paired: bool = False
    correction: float = 0.0  # what was taken off for the machine's state
    probes_may_differ: bool = False  # their own speed may have changed, so the raw loss counts too

    @functools.cached_property
    def loss(self) -> float:
        return hodges_lehmann(self.losses)

    @property
    def time_ratio(self) -> float:
        return math.exp(self.loss)

    @property
    def low(self) -> float:
        """The loss, or the raw loss if that counts and is smaller."""
        return self.loss + min(self.correction, 0) if self.probes_may_differ else self.loss

    @property
    def high(self) -> float:
        """The loss, or the raw loss if that counts and is larger."""
        return self.loss + max(self.correction, 0) if self.probes_may_differ else self.loss

    @property
    def disturbed(self) -> bool:
        """Whether the machine is in a state that the baseline says little about."""
        return self.correction_sd > max(params.DISTURBED_SD, self.process_sd)

    @property
    def standard_error(self) -> float:
        return self.standard_error_with(len(self.losses))

    def standard_error_with(self, processes: int) -> float:
        return math.hypot(self.systematic_sd, self.process_sd / math.sqrt(processes))


def change_pct(loss: float) -> float:
    """The change in speed, and so in utilization. Negative is slower."""
    return math.expm1(-loss) * 100
