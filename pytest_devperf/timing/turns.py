"""Taking turns: the one loop behind a pair of processes, a reference and a race."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping

from ..calls.prepared import PreparedCase
from ..records.readings import Block, Reading
from ..stats.paired import has_enough_turns

Turn = Callable[[int], float]  # given the round's number, it returns the seconds of one call

_TURN_SECONDS = 2e-3  # the least that a turn takes, with its messages
_MOST_TURN_BATCHES = 3  # the fastest of so many is past the cold caches
_TURN_BUDGET = 5e-3  # for a turn's batches, so that neighbours meet the same machine
_LAPS = 4  # in a round; a side that moves to another core starts cold


def rounds(sides: Mapping[str, Turn], laps: int = 1) -> Iterator[dict[str, list[float]]]:
    """Each round's times, by side. A side that is removed meanwhile takes no further turn.

    The order is reversed after each round, which cancels a drift of the machine.
    """
    for number in itertools.count():
        order = list(reversed(list(sides))) if number % 2 else list(sides)
        times: dict[str, list[float]] = {name: [] for name in order}
        for name in order * laps:
            times[name].append(sides[name](number))
        yield times


def paired_readings(
    base: PreparedCase, head: PreparedCase, max_time: float
) -> tuple[Reading, Reading]:
    """ABABABAB on one core, then BABABABA on the next, with a block for each round.

    Each turn follows one of the other side's, since a side that goes twice finds its caches warm.
    """
    batch = max(s.description.call_seconds * s.description.batch_calls for s in (base, head))
    # The first batch finds the other side's caches, so a turn is the best of a few.
    batches = min(max(round(_TURN_BUDGET / batch), 1), _MOST_TURN_BATCHES)
    laps = _LAPS if batch < _LAPS * _TURN_BUDGET else _LAPS // 2
    sides = {"base": base, "head": head}
    turns = {name: functools.partial(side.turn, batches=batches) for name, side in sides.items()}
    before: Reading = ()
    now: Reading = ()
    spent = 0.0
    for times in rounds(turns, laps):
        before += (_block(base, times["base"], batches),)
        now += (_block(head, times["head"], batches),)
        cost = max(before[-1].elapsed, now[-1].elapsed)
        spent += cost
        is_balanced = len(now) % 2 == 0
        if spent + cost > max_time or (is_balanced and has_enough_turns(before, now)):
            break
    return before, now


def _block(side: PreparedCase, samples: list[float], batches: int) -> Block:
    calls = batches * side.description.batch_calls
    return Block(tuple(samples), {}, sum(max(calls * each, _TURN_SECONDS) for each in samples))
