"""The search through history. Every step is a paired comparison of two commits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from ...stats import parameters as params
from ...units import counted

_ATTEMPTS = 3  # a search that noise has misled ends at a commit that its parent clears
_LEAST_REST = 0.03  # a smaller slowdown that is left over may be the error of the two estimates


class Comparison(NamedTuple):
    """A newer commit against an older one."""

    slowdown: float  # the logarithm of the ratio of their times; 1 for any other check that fails
    regressed: bool
    explanation: str = ""


class Commits(Protocol):
    def compare(self, old: str, new: str, tolerance: float) -> Comparison | None:
        """None if they can't be compared. The tolerance is a slowdown too."""

    def between(self, old: str, new: str) -> Sequence[str]:
        """The first-parent line that leads to `new`, oldest first, without what `old` has."""

    def branches(self, merge: str) -> Sequence[tuple[str, str]]:
        """Where each branch that it merges began and ended."""


@dataclass(frozen=True)
class Culprit:
    commit: str
    cleared: str  # the commit that it was confirmed against
    comparison: Comparison
    skipped: tuple[str, ...] = ()  # those in between, which can't run and may be the cause


@dataclass
class Search:
    history: Commits
    tell: Callable[[str], None]
    _broken: set[str] = field(default_factory=set)

    def culprits(self, good: str, bad: str, whole: Comparison) -> list[Culprit]:
        """Oldest first. There is none if no single commit's slowdown can be confirmed."""
        found = self._confirmed(good, bad, whole)
        if not found:
            return []
        sides: list[list[Culprit]] = [[], []]
        rest = whole.slowdown - found.comparison.slowdown
        for side, (old, new) in zip(
            sides, [(good, found.cleared), (found.commit, bad)], strict=True
        ):
            if rest > _LEAST_REST and old != new:
                self.tell(f"part of the slowdown is still unexplained; looking up to {new[:10]}")
                part = self.history.compare(old, new, _share(rest, 2))
                if part and part.regressed:
                    side += self.culprits(old, new, part)
                    rest -= part.slowdown
        return [*sides[0], *self._inside_merge(found), *sides[1]]

    def _confirmed(self, good: str, bad: str, whole: Comparison) -> Culprit | None:
        line = [good, *self.history.between(good, bad)]
        if len(line) == 2:
            return Culprit(bad, good, whole)
        for attempt in range(_ATTEMPTS):
            # Later attempts aim lower and higher, in case the slowdown came in several steps.
            low, high = self._narrowed(line, whole.slowdown * (0.5, 0.35, 0.65)[attempt])
            self.tell(f"confirming {line[high][:10]} against {line[low][:10]}")
            own = self.history.compare(line[low], line[high], _share(whole.slowdown, 4))
            if own and own.regressed:
                return Culprit(line[high], line[low], own, tuple(line[low + 1 : high]))
        return None

    def _narrowed(self, line: list[str], level: float) -> tuple[int, int]:
        """Two neighbouring commits that run, between which the slowdown passes this level."""
        low = 0
        high = len(line) - 1
        while open_ := [i for i in range(low + 1, high) if line[i] not in self._broken]:
            middle = min(open_, key=lambda index: abs(2 * index - low - high))
            self.tell(f"{counted(len(open_), 'commit')} left; measuring {line[middle][:10]}")
            own = self.history.compare(line[0], line[middle], _share(level, 1))
            if own is None:
                self._broken.add(line[middle])
            elif own.slowdown > level:
                high = middle
            else:
                low = middle
        return low, high

    def _inside_merge(self, found: Culprit) -> list[Culprit]:
        """A merge is itself the cause only if none of its branches is slower alone."""
        for start, end in self.history.branches(found.commit):
            self.tell(f"{found.commit[:10]} is a merge; measuring its branch {end[:10]}")
            own = self.history.compare(start, end, _share(found.comparison.slowdown, 2))
            inner = self.culprits(start, end, own) if own and own.regressed else None
            if inner:
                return inner
        return [found]


def _share(slowdown: float, parts: int) -> float:
    return min(max(slowdown / parts, params.TIGHTEST_TOLERANCE_PCT / 100), 0.2)
