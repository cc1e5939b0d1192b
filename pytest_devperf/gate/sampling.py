"""How long one process samples a case."""

from ..measure.prepared import PreparedCase
from ..records.readings import Block, Reading

_BASELINE_BLOCKS = 6
# Slow cases stop here, before they have their blocks: their samples are long, and so steadier.
_SLOW_CASE_SECONDS = 1.0


class Sampling:
    """One process's blocks, within its time budget."""

    def __init__(self, subject: PreparedCase, max_time: float) -> None:
        self._subject, self._max_time = subject, max_time
        self._blocks: list[Block] = []
        self.spent = 0.0

    @property
    def reading(self) -> Reading:
        return tuple(self._blocks)

    @property
    def exhausted(self) -> bool:
        """Whether another block would overrun the budget."""
        return bool(self._blocks) and self.spent + self._blocks[-1].elapsed > self._max_time

    def take(self, blocks: int = _BASELINE_BLOCKS) -> Reading:
        deadline = self.spent + _SLOW_CASE_SECONDS
        for _ in range(blocks):
            if self.exhausted or self.spent >= deadline:
                break
            self._blocks.append(self._subject.block())
            self.spent += self._blocks[-1].elapsed
        return self.reading
