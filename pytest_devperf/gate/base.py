"""Finding a case's counterpart at the base of a paired run."""

import contextlib
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

from ..errors import CaseError, Infeasible
from ..measure.prepared import Request
from ..workers.group import WorkerFault, WrongCode
from ..workers.remote import CaseAbsent, RemoteCase, RemoteTest
from .case_count import CaseCount
from .case_run import CaseRun
from .fresh import FreshProcesses

_LOAD_ERROR = re.compile(r"\b(Import|ModuleNotFound|OS|FileNotFound|PackageNotFound)Error\b")


@dataclass
class Base:
    """The base's code, under its own tests and under the head's. Either may be ruled out."""

    own_tests: FreshProcesses | None
    heads_tests: FreshProcesses | None
    # It takes the libraries of the head's ranks and of the base, and the device.
    verify_binaries: Callable[[Collection[str], Collection[str] | None, str], None]
    broken: str = ""  # why the head's tests can't start there, once that is known


@dataclass
class Search:
    """Opens a case in one version of the tests after another, and notes why each lacks it."""

    base: Base
    run: CaseRun
    count: CaseCount
    stack: contextlib.ExitStack
    absences: list[str] = field(default_factory=list)
    _cannot_load: bool = False
    _has_started: bool = False  # the process that was last asked

    def counterparts(self) -> Iterator[tuple[FreshProcesses, RemoteCase]]:
        if only_here := self.run.origin.only_here:
            self.absences.append(f"not compared with the base: {only_here}")
            return
        if (side := self.base.own_tests) and (case := self._open(side)):
            yield side, case
        self._cannot_load = any(map(_LOAD_ERROR.search, self.absences))
        if side := self.base.heads_tests:
            try:
                case = None if self.base.broken else self._open(side)
            except WorkerFault as error:
                if isinstance(error, WrongCode) or not self.base.own_tests:
                    raise
                case, self.base.broken = None, error.row_error * (not self._has_started)
                self.absences.append(error.row_error)
            if case:
                yield side, case
            self.absences += filter(None, [self.base.broken])

    def absence(self) -> str:
        """Why the case is new. A base whose own test can't even load its code is an error."""
        reason = "; ".join(dict.fromkeys(self.absences))
        if not self.run.origin.only_here:
            self.base.verify_binaries((), None, self.run.origin.device)
        if self._cannot_load:
            raise CaseError(
                f"it can't be compared: {reason}. Install what the base needs, or build it with "
                "--devperf-against-build=COMMAND"
            )
        return reason

    def _open(self, side: FreshProcesses) -> RemoteCase | None:
        origin, label, self._has_started = self.run.origin, side.target().label, False
        try:
            (group := side.start(0, origin.ranks)).wait_until_ready()
            self._has_started = True
            test = RemoteTest(group, origin, self.run.rerun_seconds(), [origin.name])
            self.stack.callback(lambda: self.count.add(origin.test, *test.names))
            held = test.held_at(
                origin.name, Request(call_limit=self.run.max_time, checks=self.run.checks)
            )
            return self.stack.enter_context(held)
        except CaseAbsent as error:
            self.absences.append(f"{label} {error}")
        except WorkerFault:
            raise
        except CaseError as error:
            fate = "is skipped" if isinstance(error, Infeasible) else "fails"
            self.absences.append(f"it {fate} in {label}: {error}")
        return None
