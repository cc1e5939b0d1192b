"""A launch's work, from a few of its programs. One that computes small integers is run in full."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...records.trace import TritonWork
from ..values import Quality
from .arguments import Argument, buffers_among, values_of
from .interpreter import Interpreter, Uncountable
from .ir import IrFunction, functions_of
from .loops import strata

Grid = tuple[int, int, int]

_FEW_PAIRS = 3  # of programs, beside the first and the last
_MOST_PAIRS = 64
_SAMPLED_STATEMENTS = 50_000  # about a third of a second
_ALIKE = 0.01
# What running a launch in full may take: about half a minute for either.
_MOST = {"statements": 6e6, "integers": 2e10}


class Sampled(NamedTuple):
    """Buffers are given by their places among the launch's."""

    work: TritonWork
    written: frozenset[int]
    computable: bool  # running it in full would give some of those their real values


class LaunchResults(NamedTuple):
    contents: dict[int, Any]  # each buffer's bytes afterwards
    whole: frozenset[int]  # those that it has overwritten entirely
    quality: Quality


_parsed = functools.lru_cache(maxsize=256)(functions_of)


def sampled(ir: str, grid: Grid, arguments: list[Argument]) -> Sampled:
    functions = _parsed(ir)
    interpreter, efforts = _run(functions, grid, arguments, _FEW_PAIRS)
    if max(efforts) > min(efforts) * (1 + _ALIKE) and len(efforts) < math.prod(grid):
        affordable = _SAMPLED_STATEMENTS * len(efforts) // (2 * interpreter.statements)
        pairs = 1 << (min(affordable, _MOST_PAIRS).bit_length() - 1) if affordable else 0
        if pairs > _FEW_PAIRS:
            interpreter, efforts = _run(functions, grid, arguments, pairs)
    tally = interpreter.tally
    buffers = buffers_among(arguments)
    written = {buffer for buffer, is_a_store in tally.uses if is_a_store}
    if _has_missed_a_store(functions, interpreter):
        written |= {buffer for buffer in buffers if (buffer, False) not in tally.uses}
    is_affordable = all(tally.sums[name] < most for name, most in _MOST.items())
    known = interpreter.memory.computed - interpreter.memory.spoilt
    may_be_known = interpreter.has_forgotten and any(each.holds_integers for each in written)
    computable = bool(known or may_be_known) and is_affordable
    places = frozenset(place for place, buffer in enumerate(buffers) if buffer in written)
    return Sampled(tally.work(math.prod(grid), max(efforts)), places, computable)


def _run(
    functions: dict[str, IrFunction], grid: Grid, arguments: list[Argument], pairs: int
) -> tuple[Interpreter, list[float]]:
    """With each program's effort."""
    interpreter = Interpreter(functions, grid, buffers_among(arguments))
    values = values_of(arguments, next(iter(functions.values())).parameters)
    efforts = []
    with np.errstate(all="ignore"):
        for program, weight in _programs(grid, pairs):
            before = interpreter.tally.effort
            interpreter.run(program, values, weight)
            efforts.append((interpreter.tally.effort - before) / weight)
    return interpreter, efforts


def _programs(grid: Grid, pairs: int) -> Iterator[tuple[tuple[int, ...], float]]:
    """Each with the number that it stands for. It is the last that overruns a tensor."""
    count = math.prod(grid)
    if count <= 2 * pairs + 2:
        yield from ((program, 1) for program in itertools.product(*map(range, grid)))
        return
    yield (0, 0, 0), 1
    yield tuple(side - 1 for side in grid), 1
    axes = (strata(side, pairs, turn) for turn, side in enumerate(grid))
    for program in zip(*axes, strict=True):
        yield program, (count - 2) / (2 * pairs)


def _has_missed_a_store(functions: dict[str, IrFunction], interpreter: Interpreter) -> bool:
    """Whether one lies in a branch that no sampled program has taken."""
    seen = {each for block in interpreter.has_run for each in block.statements}
    blocks = (block for function in functions.values() for block in function.body.values())
    statements = (each for block in blocks for each in block.walk())
    return any("store" in each.name and each not in seen for each in statements)


def computed(ir: str, grid: Grid, arguments: list[Argument]) -> LaunchResults:
    """It writes to the buffers."""
    functions = _parsed(ir)
    buffers = buffers_among(arguments)
    interpreter = Interpreter(functions, grid, buffers, writes=True)
    values = values_of(arguments, next(iter(functions.values())).parameters)
    try:
        with np.errstate(all="ignore"):
            for program in itertools.product(*map(range, grid)):
                interpreter.run(program, values, 1)
    except Uncountable:
        return LaunchResults({}, frozenset(), Quality.GUESSED)
    known = interpreter.memory.computed - interpreter.memory.spoilt
    own = {place: buffer for place, buffer in enumerate(buffers) if buffer in known}
    uses = interpreter.tally.uses
    whole = (place for place, each in own.items() if uses[each, True].distinct(each) >= each.size)
    contents = {place: buffer.memory.copy() for place, buffer in own.items()}
    return LaunchResults(contents, frozenset(whole), interpreter.memory.quality)
