"""The order in which the two sides of a pair are sampled, and for how long."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..measure.prepared import PreparedCase
from ..records.readings import Block, Reading
from ..stats import parameters as params
from ..stats.decision import DecisionRule
from ..stats.estimate import Estimate
from ..stats.paired import is_precise, paired_estimate
from ..stats.stopping import sampling_rounds

_TURN_SECONDS = 2e-3  # the least that a turn takes
_SHORT_BATCH_SECONDS, _LONG_BATCH_SECONDS = 1.5e-3, 15e-3


class Turns:
    """Collects each side's readings: one for each pair, with a block for each round."""

    def __init__(self, rule: DecisionRule, max_time: float, launch_sd: float = 0.0) -> None:
        self._rule, self._max_time, self._launch_sd = rule, max_time, launch_sd
        self.base: list[Reading] = []
        self.head: list[Reading] = []

    @property
    def estimate(self) -> Estimate:
        return paired_estimate(self.base, self.head, self._launch_sd)

    def take(self, base: PreparedCase, head: PreparedCase, next_is_running: bool) -> None:
        """Sample one more pair."""
        self.base.append(())
        self.head.append(())
        spent = 0.0
        for count, (old, new) in enumerate(_rounds(base, head), 1):
            self.base[-1] += (old,)
            self.head[-1] += (new,)
            spent += (cost := max(old.elapsed, new.elapsed))
            if spent + cost > self._max_time:
                break
            if count % 2 == 0 and (count >= params.FIRST_LOOK or spent > params.SLOW_PAIR_SECONDS):
                patient = not next_is_running and spent < params.SECONDS_TO_SAVE_A_START
                precise = is_precise(self.base[-1], self.head[-1])
                if count >= sampling_rounds(self._rule, self.estimate, precise, patient):
                    break

    def add_details(self, base: PreparedCase, head: PreparedCase) -> list[dict[str, Any]]:
        """Each side's details. It also gives a pipeline's blocks their serial time."""
        details = [base.details(), head.details()]
        for readings, own in zip((self.base, self.head), details, strict=True):
            if times := own.get("pipeline"):
                speedup = times["serial_seconds"] / times["overlapped_seconds"]
                readings[-1] = tuple(replace(b, serial=b.seconds * speedup) for b in readings[-1])
        return details


def _rounds(base: PreparedCase, head: PreparedCase) -> Iterator[tuple[Block, Block]]:
    """ABABABAB on one core, then BABABABA on the next, and so on.

    Turns are short, so that neighbours meet the same machine. Each follows one of the other
    side's, since a side that goes twice in a row finds its caches warm.
    """
    sides = base, head
    batch = max(side.description.call_seconds * side.description.batch_calls for side in sides)
    batches = 3 if batch < _SHORT_BATCH_SECONDS else 2 if batch < _LONG_BATCH_SECONDS else 1
    turns = 4 if batch < _LONG_BATCH_SECONDS else 2
    for number in itertools.count():
        samples: tuple[list[float], list[float]] = [], []
        for index in ((1, 0) if number % 2 else (0, 1)) * turns:
            samples[index].append(sides[index].turn(number, batches))
        yield _block(base, samples[0], batches), _block(head, samples[1], batches)


def _block(side: PreparedCase, samples: list[float], batches: int) -> Block:
    calls = batches * side.description.batch_calls
    return Block(tuple(samples), {}, sum(max(calls * each, _TURN_SECONDS) for each in samples))
