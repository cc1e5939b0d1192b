"""Whole passes over some cases, one process after another.

Only one process holds a test's fixtures at a time, and a case's readings lie apart in time.
"""

import collections
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from .. import clock
from ..records.origin import Origin
from .fresh import FreshProcesses, Visit

_QUIET_SECONDS = 15  # a longer silence looks like a hang


class Measurable(Protocol):
    """A case that wants a reading from another process."""

    @property
    def origin(self) -> Origin: ...

    @property
    def allowance(self) -> float:
        """The seconds that another process may need to get to it."""

    def add_process(self, visit: Visit) -> None: ...


class Progress:
    """Says once what the passes are for, and then how far they are if they take long."""

    def __init__(self, write: Callable[[str], None], task: str) -> None:
        self._write = write
        self._task = task
        self._last: float | None = None

    def note(self, state: str) -> None:
        if self._last is None or clock.now() - self._last > _QUIET_SECONDS:
            self._write(self._task if self._last is None else f"{self._task}: {state}")
            self._last = clock.now()


def run_pass(
    slot: int,
    cases: Sequence[Measurable],
    head: FreshProcesses,
    progress: Progress,
    other_sides: Callable[[], Sequence[FreshProcesses]] = tuple,
) -> None:
    """Measure each case in this slot's processes, and end them."""
    by_ranks = collections.defaultdict(list)
    for case in cases:
        by_ranks[case.origin.ranks].append(case)
    numbers = itertools.count(1)
    for ranks, same_size in sorted(by_ranks.items()):
        for test in _by_test(same_size):
            allowance = max(case.allowance for case in test)
            visit = Visit(slot, allowance, tuple(case.origin.name for case in test))
            for case in test:
                progress.note(f"case {next(numbers)} of {len(cases)} in process {slot + 1}")
                case.add_process(visit)
            for side in (*other_sides(), head):
                side.finish_test()
        head.pool.release_slot(slot, ranks)


def _by_test(cases: list[Measurable]) -> Iterable[list[Measurable]]:
    tests = collections.defaultdict(list)
    for case in cases:
        origin = case.origin
        name = origin.key if origin.problem else origin.test  # an operator on ranks needs no test
        tests[name, origin.device].append(case)
    return tests.values()
