"""Whole passes over some cases, one process after another.

Only one process holds a test's fixtures at a time, and a case's readings lie apart in time.
"""

import collections
from collections.abc import Iterable, Sequence
from typing import Protocol

from ..records.origin import Origin
from .fresh import FreshProcesses, Visit


class Measurable(Protocol):
    """A case that wants a reading from another process."""

    @property
    def origin(self) -> Origin: ...

    @property
    def allowance(self) -> float:
        """The seconds that another process may need to get to it."""

    def add_process(self, visit: Visit) -> None: ...


def run_pass(slot: int, cases: Iterable[Measurable], sides: Sequence[FreshProcesses]) -> None:
    """Measure each case in this slot's processes, and end them. The head is the last side."""
    by_ranks = collections.defaultdict(list)
    for case in cases:
        by_ranks[case.origin.ranks].append(case)
    for ranks, same_size in sorted(by_ranks.items()):
        for test in _by_test(same_size):
            allowance = max(case.allowance for case in test)
            visit = Visit(slot, allowance, tuple(case.origin.name for case in test))
            for case in test:
                case.add_process(visit)
            for side in sides:
                side.finish_test()
        sides[-1].pool.release_slot(slot, ranks)


def _by_test(cases: list[Measurable]) -> Iterable[list[Measurable]]:
    tests = collections.defaultdict(list)
    for case in cases:
        origin = case.origin
        name = origin.key if origin.problem else origin.test  # an operator on ranks needs no test
        tests[name, origin.device].append(case)
    return tests.values()
