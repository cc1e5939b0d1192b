"""How long one process samples a case."""

from ..calls.prepared import PreparedCase
from ..records.readings import Block, Reading
from ..stats import parameters as params


class Sampling:
    """Collects one process's blocks, within its time budget."""

    def __init__(self, case: PreparedCase, max_time: float) -> None:
        self._case = case
        self._max_time = max_time
        self._blocks: list[Block] = []
        self.spent = 0.0

    @property
    def reading(self) -> Reading:
        return tuple(self._blocks)

    @property
    def exhausted(self) -> bool:
        """Whether another block would overrun the budget."""
        return bool(self._blocks) and self.spent + self._blocks[-1].elapsed > self._max_time

    def take(self, blocks: int = params.BASELINE_BLOCKS) -> Reading:
        deadline = self.spent + params.SLOW_CASE_SECONDS
        for _ in range(blocks):
            if self.exhausted or self.spent >= deadline:
                break
            self._blocks.append(self._case.block())
            self.spent += self._blocks[-1].elapsed
        return self.reading
