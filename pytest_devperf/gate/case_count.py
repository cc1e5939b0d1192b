"""How many cases a run compares. The more there are, the surer each failure must be."""

import collections
from collections.abc import Iterable


class CaseCount:
    """A running estimate, because a test shows how many cases it has only as it runs.

    A test of which nothing is known yet is assumed to have as many as the average of the others.
    """

    def __init__(self, tests: Iterable[str]) -> None:
        self._runs = collections.Counter(tests)  # a test runs once for each device
        self._names: dict[str, set[str | None]] = collections.defaultdict(set)
        self._all_runs = self._runs.total()
        self._known_runs = 0
        self._known_cases = 0

    def add(self, test: str, *names: str | None) -> None:
        """Note cases that have a baseline, or that the base has."""
        if test not in self._runs:
            return
        known = self._names[test]
        new = set(names) - known
        if new:
            self._known_runs += 0 if known else self._runs[test]
            self._known_cases += len(new) * self._runs[test]
            known |= new

    @property
    def total(self) -> int:
        return round(self._all_runs * max(self._known_cases, 1) / max(self._known_runs, 1))
