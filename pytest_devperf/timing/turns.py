"""The order in which two cases take turns."""

import itertools
from collections.abc import Iterator

from ..calls.prepared import PreparedCase
from ..records.readings import Block

_TURN_SECONDS = 2e-3  # the least that a turn takes
_SHORT_BATCH_SECONDS = 1.5e-3  # longer batches get fewer tries, to keep a turn short
_LONG_BATCH_SECONDS = 15e-3


def rounds(base: PreparedCase, head: PreparedCase) -> Iterator[tuple[Block, Block]]:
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
