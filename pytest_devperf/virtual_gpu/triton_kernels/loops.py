"""Which rounds of a loop are run, and which of its values can be told for any round."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from .integers import Pointer
from .ir import Statement, entry_of

_STEPS = "arith.addi", "arith.subi", "tt.addptr"
_ORDERS = 1, 37, 23  # each is prime to any number of strata that is used
_GOLDEN = 0.6180339887


class Loop(NamedTuple):
    """Of an `scf.for`."""

    counter: str
    bounds: list[str]  # its start, its end and its step
    carried: list[str]
    initial: list[str]
    is_linear: list[bool]  # each round adds the same to that carried value
    has_control_flow: bool


@functools.cache
def loop_of(statement: Statement) -> Loop:
    index, start, end, step, *pairs = statement.operands
    body = entry_of(statement.regions[0])
    carried = pairs[::2]
    varying = {index, *carried}
    for inner in body.walk():
        if inner.regions or varying.intersection(inner.operands):
            varying.update(inner.results)
    makers = {result: each for each in body.statements for result in each.results}

    def is_linear(name: str, yielded: str) -> bool:
        while yielded != name:
            maker = makers.get(yielded)
            if not maker or maker.name not in _STEPS or maker.operands[1] in varying:
                return False
            yielded = maker.operands[0]
        return True

    yielded = body.statements[-1].operands if carried else []
    linear = [is_linear(*pair) for pair in zip(carried, yielded, strict=True)]
    has_control_flow = any(each.name in ("scf.for", "scf.if", "scf.while") for each in body.walk())
    return Loop(index, [start, end, step], carried, pairs[1::2], linear, has_control_flow)


def strata(count: int, pairs: int, turn: int = 0) -> Iterator[int]:
    """Places below `count`, spread evenly. Each comes with its mirror, so a trend cancels out.

    Another `turn` takes them in another order, for another axis.
    """
    for pair in range(pairs):
        stratum = pair * _ORDERS[turn] % pairs
        within = (0.5 + (pair + turn) * _GOLDEN) % 1  # so that no period of the work is hit
        place = int((stratum + within) / pairs * count)
        yield place
        yield count - 1 - place


def advanced(first: Any, second: Any, rounds: int) -> Any:
    """A linear value after so many rounds, given those before and after the first."""
    if isinstance(first, Pointer) and isinstance(second, Pointer):
        return Pointer(first.buffer, advanced(first.offsets, second.offsets, rounds))
    if first is None or second is None:
        return None
    return first + (second - first) * first.dtype.type(rounds)


def forgotten(value: Any) -> Pointer | None:
    return Pointer(value.buffer, None) if isinstance(value, Pointer) else None
