"""The order in which the two sides of a pair are sampled, and for how long."""

import itertools
from collections.abc import Iterator

from ..measure.prepared import PreparedCase
from ..records.readings import Block, Reading
from ..stats.decision import Rule
from ..stats.estimate import Estimate
from ..stats.paired import is_sharp, paired_estimate

_FIRST_LOOK_ROUNDS = 4
_SLOW_CASE_SECONDS = 0.25  # as much as a side spends on a first look
_USEFUL_ROUNDS, _ROUNDS_TO_SAVE_A_START = 16, 40
_SECONDS_TO_SAVE_A_START = 1.0
_TURN_SECONDS = 2e-3  # the least that a turn takes
_SHORT_BATCH_SECONDS, _LONG_BATCH_SECONDS = 1.5e-3, 15e-3


class Turns:
    """Each side's readings, one for each pair of processes, with a block for each round."""

    def __init__(self, rule: Rule, max_time: float, further_offset: float = 0.0) -> None:
        self._rule, self._max_time, self._further_offset = rule, max_time, further_offset
        self.base: list[Reading] = []
        self.head: list[Reading] = []

    @property
    def estimate(self) -> Estimate:
        return paired_estimate(self.base, self.head, self._further_offset)

    def take(self, base: PreparedCase, head: PreparedCase, next_is_running: bool) -> None:
        """Sample one more pair."""
        bases: Reading = ()
        heads: Reading = ()
        spent = 0.0
        for count, (old, new) in enumerate(_rounds(base, head), 1):
            bases, heads = (*bases, old), (*heads, new)
            spent += (cost := max(old.elapsed, new.elapsed))
            if spent + cost > self._max_time:
                break
            due = count >= _FIRST_LOOK_ROUNDS or spent > _SLOW_CASE_SECONDS
            patient = not next_is_running and spent < _SECONDS_TO_SAVE_A_START
            if due and count % 2 == 0 and self._suffice(bases, heads, patient):
                break
        self.base.append(bases)
        self.head.append(heads)

    def _suffice(self, bases: Reading, heads: Reading, patient: bool) -> bool:
        estimate = paired_estimate([*self.base, bases], [*self.head, heads], self._further_offset)
        gain = self._rule.verdict(estimate) == "improved"  # which no other pair will check
        if self._rule.is_clear(estimate) and not gain:
            return True
        if patient and not gain and self._rule.may_pass(estimate):
            return len(heads) >= _ROUNDS_TO_SAVE_A_START
        return len(heads) >= _USEFUL_ROUNDS or is_sharp(bases, heads)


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
