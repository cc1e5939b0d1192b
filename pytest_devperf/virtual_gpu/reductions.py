"""Reducing a blank tensor by its sample, so that a sum or a maximum agrees with its values."""

from collections.abc import Callable

import torch
from torch import Tensor

from .values import HOST, SAMPLE_LENGTH

_MOST_VALUES = 1 << 16  # in the rows that stand for a tensor's own

# Each gets rows, and how often each of their columns occurs in a whole row.
Reduction = Callable[[Tensor, Tensor], Tensor]


def _sum(rows: Tensor, repeats: Tensor) -> Tensor:
    wide = rows.double() if rows.is_floating_point() else rows
    return (wide * repeats).sum(1)


def _mean(rows: Tensor, repeats: Tensor) -> Tensor:
    return _sum(rows, repeats) / repeats.sum()


REDUCTIONS: dict[str, Reduction] = {
    "sum": _sum,
    "mean": _mean,
    "count_nonzero": lambda rows, repeats: _sum(rows != 0, repeats),
    "any": lambda rows, repeats: rows.any(1),
    "all": lambda rows, repeats: rows.all(1),
    "max": lambda rows, repeats: rows.amax(1),
    "amax": lambda rows, repeats: rows.amax(1),
    "min": lambda rows, repeats: rows.amin(1),
    "amin": lambda rows, repeats: rows.amin(1),
}


def repeats_in(count: int) -> Tensor:
    """How often each value of a sample occurs in a tensor with so many."""
    rounds, rest = divmod(count, SAMPLE_LENGTH)
    return rounds + (torch.arange(SAMPLE_LENGTH, device=HOST) < rest)


def reduced(name: str, sample: Tensor, length: int, result: Tensor) -> Tensor:
    """The result's sample, if each of its values comes from so many of the tensor's."""
    width = min(length, SAMPLE_LENGTH)
    height = min(result.numel(), _MOST_VALUES // width, SAMPLE_LENGTH)
    rows = sample.repeat(height * width // SAMPLE_LENGTH + 1)[: height * width].view(height, width)
    values = REDUCTIONS[name](rows, repeats_in(length)[:width]).to(result.dtype)
    return values.repeat(SAMPLE_LENGTH // height + 1)[:SAMPLE_LENGTH]
