"""For how long the two sides of a pair take turns."""

from dataclasses import replace
from typing import Any

from ..calls.prepared import PreparedCase
from ..records.readings import Reading
from ..stats import parameters as params
from ..stats.decision import DecisionRule
from ..stats.estimate import Estimate
from ..stats.paired import is_precise, paired_estimate
from ..stats.stopping import sampling_rounds
from ..timing.turns import rounds


class Turns:
    """Collects each side's readings: one for each pair, with a block for each round."""

    def __init__(self, rule: DecisionRule, max_time: float, launch_sd: float = 0.0) -> None:
        self._rule = rule
        self._max_time = max_time
        self._launch_sd = launch_sd
        self.base: list[Reading] = []
        self.head: list[Reading] = []

    @property
    def estimate(self) -> Estimate:
        return paired_estimate(self.base, self.head, self._launch_sd)

    def take(self, base: PreparedCase, head: PreparedCase) -> None:
        """Sample one more pair."""
        self.base.append(())
        self.head.append(())
        spent = 0.0
        for count, (old, new) in enumerate(rounds(base, head), 1):
            self.base[-1] += (old,)
            self.head[-1] += (new,)
            cost = max(old.elapsed, new.elapsed)
            spent += cost
            if spent + cost > self._max_time:
                break
            if count % 2 == 0 and (count >= params.FIRST_LOOK or spent > params.SLOW_PAIR_SECONDS):
                patient = spent < params.SECONDS_TO_SAVE_A_START
                precise = is_precise(self.base[-1], self.head[-1])
                if count >= sampling_rounds(self._rule, self.estimate, precise, patient):
                    break

    def add_details(self, base: PreparedCase, head: PreparedCase) -> list[dict[str, Any]]:
        """Each side's details. It also gives a pipeline's blocks their serial time."""
        details = [base.details(), head.details()]
        for readings, own in zip((self.base, self.head), details, strict=True):
            times = own.get("pipeline")
            if times:
                speedup = times["serial_seconds"] / times["overlapped_seconds"]
                readings[-1] = tuple(replace(b, serial=b.seconds * speedup) for b in readings[-1])
        return details
