"""Computing for many cases at once."""

import collections
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")

_LARGEST_BATCH = 500  # bounds the arrays' memory


def in_batches(
    cases: Sequence[T], shape: Callable[[T], Hashable], compute: Callable[[list[T]], Iterable[U]]
) -> list[U]:
    """Each case's outcome, computed together with others whose arrays have its shape."""
    alike = collections.defaultdict(list)
    for index, case in enumerate(cases):
        alike[shape(case)].append(index)
    outcomes: dict[int, U] = {}
    for indices in alike.values():
        for start in range(0, len(indices), _LARGEST_BATCH):
            batch = indices[start : start + _LARGEST_BATCH]
            outcomes.update(zip(batch, compute([cases[index] for index in batch]), strict=True))
    return [outcomes[index] for index in range(len(cases))]
