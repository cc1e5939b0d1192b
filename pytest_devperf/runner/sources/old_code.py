"""The baseline raises a suspicion, and the code that it was recorded from settles it."""

import functools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from ...calls.prepared import PreparedCase, Request
from ...errors import CaseError
from ...records.baseline import Baseline
from ...records.confirmation import Confirmation
from ...records.fingerprint import Fingerprint, differences
from ...records.measurement import CaseInfo
from ...records.origin import Origin
from ...records.packing import PackedReadings
from ...records.readings import Reading
from ...stats.decision import DecisionRule, is_far_slower
from ...stats.estimate import Estimate
from ...timing.turns import paired_readings
from ...units import listed
from ..case_run import CaseRun
from ..confirming_runs import CannotConfirm, Visit, Workers
from ..workers.remote import RemoteCase

RECORD_AGAIN = "record it again with --devperf-update, and commit that with its code"


class Unavailable(Exception):
    """The old code can't be run, or would prove nothing."""

    def __init__(self, cause: str, cure: str, may_be_outside: bool = False) -> None:
        super().__init__(cause)
        self.confirmation = Confirmation(
            "baseline", cause=cause, cure=cure, may_be_outside=may_be_outside
        )


@dataclass(frozen=True)
class OldCode:
    """A commit that some baselines were recorded from. It is checked out when it is first run."""

    commit: str
    is_the_working_tree: bool
    processes: Workers
    start: Callable[[int, int], None]  # takes the slot and the ranks, and may be `Unavailable`
    verify_binaries: Callable[[Collection[str], Collection[str] | None, str], None]
    has_other_native_sources: Callable[[], bool]
    cure_if_wrong: str  # for when it turns out not to be the recorded code


class OldCodeFinder(Protocol):
    """The project's history, as far as this clone has it."""

    @property
    def sides(self) -> Sequence[Workers]:
        """Those of all the old code that has been found."""

    @property
    def own_packages(self) -> Collection[str]:
        """The installed packages that are built from the project itself."""

    def old_code(self, origin: Origin, recorded: Fingerprint) -> OldCode:
        """It raises `Unavailable` if there is none."""


class Confirmer:
    """Chooses what settles one case on a CPU, and has it take turns with its old code."""

    def __init__(
        self, run: CaseRun, baseline: Baseline, first: CaseInfo, repository: OldCodeFinder
    ) -> None:
        self._run = run
        self._baseline = baseline
        self._recorded = baseline.fingerprint or Fingerprint()
        self._now = first.fingerprint or Fingerprint()
        self._repository = repository
        self._unavailable: Unavailable | None = None
        self._old_turns: list[Reading] = []
        self._new_turns: list[Reading] = []

    def confirmation(self, stored: Estimate, rule: DecisionRule) -> Confirmation | None:
        """`stored` is the comparison with the baseline so far. None leaves the verdict to it."""
        if self._incomparable:
            return self._incomparable.confirmation
        if is_far_slower(stored):
            return None
        if self._is_as_recorded and not self._new_turns and rule.is_clearly_fine(stored):
            return Confirmation("same code")
        try:
            old = self._old_code()
        except Unavailable as lack:
            return Confirmation("same code") if self._is_as_recorded else lack.confirmation
        if not self._new_turns:
            return Confirmation("old code", old.commit)
        turns = PackedReadings(self._old_turns), PackedReadings(self._new_turns)
        return Confirmation("old code", old.commit, *turns)

    def start(self, visit: Visit) -> None:
        """Have the old code's process start while the head's does."""
        try:
            self._old_code().start(visit.slot, self._run.origin.ranks)
        except Unavailable as lack:
            self._unavailable = lack

    def take_turns(self, case: PreparedCase, visit: Visit, request: Request) -> None:
        """`request` is how the case was prepared."""
        try:
            old = self._open(case, visit, request)
        except Unavailable as lack:
            if self._new_turns:  # those so far are worth more than the stored time
                raise CannotConfirm(str(lack)) from None
            self._unavailable = lack
            return
        before, now = paired_readings(old, case, self._run.max_time)
        self._old_turns.append(before)
        self._new_turns.append(now)

    def give_up(self, why: str) -> None:
        """No confirming run will come."""
        if not (self._new_turns or self._unavailable):
            cause = f"its old code can't be run, as {why}"
            self._unavailable = Unavailable(cause, RECORD_AGAIN)

    @functools.cached_property
    def _incomparable(self) -> Unavailable | None:
        """Why turns with the old code would prove nothing, if they wouldn't."""
        if not self._recorded.knows_the_code:
            return Unavailable("its baseline doesn't say what code it is from", RECORD_AGAIN)
        if not self._now.knows_the_code:
            return Unavailable("its code couldn't be watched", "run it without a profiler")
        changes = differences(self._recorded.environment, self._now.environment)
        own = self._repository.own_packages if changes else ()
        outside = [text for name, text in changes.items() if name not in own]
        if outside:
            cause = f"its environment has changed: {listed(outside)}"
            return Unavailable(cause, RECORD_AGAIN, may_be_outside=True)
        return None

    @functools.cached_property
    def _changes(self) -> list[str]:
        before = *self._recorded.code, *self._recorded.binaries, *self._recorded.environment
        now = *self._now.code, *self._now.binaries, *self._now.environment
        return list(differences(before, now).values())

    @property
    def _is_as_recorded(self) -> bool:
        return not self._changes

    def _old_code(self) -> OldCode:
        if self._unavailable:
            raise self._unavailable
        if self._run.origin.only_here:
            cause = f"its old code can't be run, as {self._run.origin.only_here}"
            raise Unavailable(cause, RECORD_AGAIN)
        old = self._repository.old_code(self._run.origin, self._recorded)
        if old.is_the_working_tree:  # this process has run it, so turns would show nothing
            raise _not_as_recorded(old, self._changes)
        return old

    def _open(self, case: PreparedCase, visit: Visit, request: Request) -> RemoteCase:
        old = self._old_code()
        is_first = not self._new_turns
        try:
            with old.processes.confirming():
                request = replace(request, fingerprint=is_first)
                opened = old.processes.open(self._run.origin, visit, request)
                if is_first:
                    self._verify(old, opened, case)
        except CannotConfirm as error:
            cure = (
                "if its tests need a build or files that git lacks, provide them with "
                f"--devperf-against-build=COMMAND. Otherwise {old.cure_if_wrong}"
            )
            raise Unavailable(str(error), cure) from None
        return opened

    def _verify(self, old: OldCode, opened: RemoteCase, case: PreparedCase) -> None:
        """Old code that no longer does what was recorded is as slow for a reason of its own."""
        found = opened.description.fingerprint or Fingerprint()
        if not found.knows_the_code:
            raise CaseError("its code couldn't be watched")
        changes = list(differences(self._recorded.code, found.code).values())
        changes += filter(None, [self._baseline.mismatch(opened.description)])
        if not old.has_other_native_sources():
            changes += differences(self._recorded.binaries, self._now.binaries).values()
        if changes:
            raise _not_as_recorded(old, changes)
        on_ranks = case.libraries if isinstance(case, RemoteCase) else ()
        old.verify_binaries(on_ranks, opened.libraries, self._run.origin.device)


def _not_as_recorded(old: OldCode, changes: list[str]) -> Unavailable:
    cause = f"commit {old.commit[:10]} differs from what was recorded, in {listed(changes)}"
    return Unavailable(cause, old.cure_if_wrong, may_be_outside=True)
