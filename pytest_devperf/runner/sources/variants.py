"""The base of a paired run, and finding a case's counterpart in it."""

import contextlib
import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Literal

from ...calls.options import CaseOptions
from ...calls.prepared import Request
from ...errors import CaseError, Infeasible
from ...records.origin import Origin
from ...units import OUTPUT_SHOWN
from ..confirming_runs import Visit, Workers
from ..workers.group import WorkerFault, WrongCode
from ..workers.remote import CaseAbsent, CaseRaised, RemoteCase, RemoteTest


@dataclass(eq=False)
class Variant:
    """The base's code under one version of the tests."""

    processes: Workers
    # The commit's own, the head's laid over the commit, or a copy of all in another environment.
    tests: Literal["own", "head's", "copy"]
    fault: WorkerFault | None = None  # why it can't start, once that is known
    # The cases of the tests that it has run to their end, by test and device.
    cases: dict[tuple[str, str], list[CaseOptions]] = field(default_factory=dict)

    @property
    def is_bases_own(self) -> bool:
        return self.tests == "own"

    def start(self, ranks: int = 1) -> tuple[str, ...]:
        """Returns its tests."""
        if self.fault:
            raise self.fault
        try:
            return self.processes.start(0, ranks).wait_until_ready()
        except WorkerFault as error:
            self.fault = error
            raise

    def finish_test(self) -> None:
        test = self.processes.finish_test()
        # A script leaves out the cases that it wasn't asked for.
        if test and test.offered and not test.offered[0].site:
            self._note_cases(test)

    def cases_of(self, origin: Origin, allowance: float) -> list[CaseOptions]:
        """Those that the test gets to. Unless that is known, it is run once."""
        if (origin.test, origin.device) not in self.cases:
            with contextlib.suppress(WorkerFault):
                self.start(origin.ranks)
                test = self.processes.begin_test(origin, Visit(0, allowance))
                self.processes.finish_test()
                self._note_cases(test)
        return self.cases.get((origin.test, origin.device), [])

    def _note_cases(self, test: RemoteTest) -> None:
        if test.group.alive and not test.origin.problem:
            on_ranks = [CaseOptions(name) for name in test.endings[0].on_ranks]
            self.cases[test.origin.test, test.origin.device] = [*test.offered, *on_ranks]


@dataclass
class Base:
    """The base under its own tests, and under the head's with ever fewer of its conftests."""

    list_variants: Callable[[], list[Variant]]
    # It takes the libraries of the head's ranks and of the base, and the device.
    verify_binaries: Callable[[Collection[str], Collection[str] | None, str], None]

    @functools.cached_property
    def variants(self) -> list[Variant]:
        """In the order in which they are tried. They are known once the tests are collected."""
        return self.list_variants()

    @property
    def sides(self) -> list[Workers]:
        return [variant.processes for variant in self.variants]

    def start(self) -> tuple[str, ...]:
        """The tests of the first variant that works. The base's own tests must."""
        for variant in self.variants[:-1]:
            if variant.is_bases_own:
                return variant.start()
            with contextlib.suppress(WorkerFault):
                return variant.start()
        return self.variants[-1].start()

    def with_heads_tests(self) -> Variant | None:
        """The first such variant that starts."""
        for variant in self.variants:
            if not variant.is_bases_own:
                with contextlib.suppress(WorkerFault):
                    variant.start()
                    return variant
        return None


class CounterpartSearch:
    """Opens a case in one variant after another, and notes why each lacks it."""

    def __init__(self, base: Base, origin: Origin) -> None:
        self._origin = origin
        self._untried = list(base.variants)
        self._reasons: list[str] = []
        self._tracebacks: list[str] = []  # of failures that say nothing of what the base has
        self._own_test_fails = False
        self._base_lacks_something = False

    def next(self, allowance: float, request: Request) -> tuple[Variant, RemoteCase] | None:
        while self._untried:
            variant = self._untried.pop(0)
            case = self._open(variant, Visit(0, allowance, (self._origin.name,)), request)
            if case:
                return variant, case
            variant.finish_test()
        return None

    def reject(self, variant: Variant, change: str) -> None:
        """Its own test measures something else, which says nothing of what the base has."""
        variant.finish_test()
        self._reasons.append(f"against {variant.processes.recipe().label}, its {change}")

    def absence(self) -> str:
        """Why the case is new. If it isn't, the base can't run it, and that is an error."""
        reason = "; ".join(dict.fromkeys(self._reasons))
        if self._base_lacks_something and not self._own_test_fails:
            return reason
        cure = "Let the head's test run there, without --devperf-against-tests"
        if self._tracebacks:
            cure = (
                "The base must be able to run the test while the head does. Install what it needs, "
                "build it with --devperf-against-build=COMMAND, or give each process its own port "
                f"and folder. The base says:\n{self._tracebacks[0][-OUTPUT_SHOWN:]}"
            )
        raise CaseError(f"it can't be compared: {reason}. {cure}")

    def _open(self, variant: Variant, visit: Visit, request: Request) -> RemoteCase | None:
        label = variant.processes.recipe().label
        try:
            variant.start(self._origin.ranks)
            return variant.processes.open(self._origin, visit, request)
        except CaseAbsent as error:
            ending = error.ending
            failure = ending.report if ending.outcome == "failed" else ""
            # An environment in which the tests can't even be imported is incomplete, not older.
            is_incomplete = variant.tests == "copy" and ending.phase == "collect"
            self._note(
                variant, f"{label} {error}", failure, ending.lacks_code and not is_incomplete
            )
        except CaseRaised as error:
            reason = f"it fails in {label}: {error}"
            self._note(variant, reason, error.failure.report, error.failure.lacks_code)
        except Infeasible as error:
            self._note(variant, f"it is skipped in {label}: {error}")
        except WorkerFault as error:
            if isinstance(error, WrongCode) or variant.tests != "head's":
                raise
            self._note(variant, error.row_error, str(error))
        except CaseError as error:
            self._note(variant, f"it fails in {label}: {error}", str(error))
        return None

    def _note(
        self, variant: Variant, reason: str, failure: str = "", lacks_code: bool = False
    ) -> None:
        """`failure` is the traceback. Without one, the variant just has no such case."""
        self._reasons.append(reason)
        is_last = not self._untried
        if failure and (not lacks_code or variant.is_bases_own):
            self._tracebacks.append(failure)
            self._own_test_fails |= variant.is_bases_own
        elif is_last or not variant.is_bases_own:
            self._base_lacks_something = True
