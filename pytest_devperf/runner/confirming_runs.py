"""Measuring cases again in workers, in whole passes with one process after another."""

import collections
import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

from .. import clock
from ..calls.prepared import Request
from ..errors import CaseError
from ..records.measurement import CaseInfo
from ..records.origin import Origin
from .workers.group import Recipe, WorkerDied, WorkerFault, WorkerGroup
from .workers.pool import Pool
from .workers.remote import CaseAbsent, RemoteCase, RemoteTest


class CannotConfirm(Exception):
    """No confirming run can measure the case. The message says why."""


class DifferentCode(CaseError):
    """A case's id stands for other code or inputs in another process."""

    def __init__(self, difference: str) -> None:
        super().__init__(
            f"its id names different code in different processes ({difference}). If its "
            "parameters come from a set or are random, sort or seed them, or give each an id"
        )


def require_same_case(other: RemoteCase, code: str, description: CaseInfo) -> None:
    if other.code != code:
        raise DifferentCode(f"{code} in one, {other.code} in another")
    change = other.description.signature.difference(description.signature)
    if change:
        raise DifferentCode(f"its {change}")


class Visit(NamedTuple):
    """One run of a test in another process."""

    slot: int  # which process: each pass has its own
    allowance: float  # the seconds that the test is known to need
    wanted: tuple[str | None, ...] = ()  # the cases to be opened; a script may leave out the rest


class Workers:
    """The workers that run one version of the code, of which only one is inside a test."""

    def __init__(self, pool: Pool, recipe: Callable[[], Recipe]) -> None:
        self.pool = pool
        self.recipe = recipe
        self._test: RemoteTest | None = None
        self._death = ""

    def start(self, slot: int, ranks: int) -> WorkerGroup:
        return self.pool.group(self.recipe(), slot, ranks)

    def begin_test(self, origin: Origin, visit: Visit) -> RemoteTest:
        self.finish_test()
        group = self.start(visit.slot, origin.ranks)
        self.pool.hand_fixtures_to(group)
        self._test = RemoteTest(group, origin, visit.allowance, visit.wanted)
        return self._test

    def open(self, origin: Origin, visit: Visit, request: Request) -> RemoteCase:
        """The test goes on from the case before, so one run of it serves all its cases."""
        test = self._test
        if test is None or test.offer is None or test.has_offered(origin.name):
            test = self.begin_test(origin, visit)
        test.go_to(origin.name)
        return test.open(request)

    def finish_test(self) -> RemoteTest | None:
        """Run the current test to its end. The samples stay valid, however it ends."""
        test = self._test
        self._test = None
        if test:
            with contextlib.suppress(CannotConfirm), self.confirming():
                test.finish()
        return test

    def require_intact(self) -> None:
        """A fixture that was never torn down may have left files that its next run would ruin."""
        if self._death:
            raise CannotConfirm(f"{self._death}, so no confirming run ran the fixtures")

    @contextlib.contextmanager
    def confirming(self) -> Iterator[None]:
        """Inside, whatever keeps a process from measuring is a `CannotConfirm`."""
        label = self.recipe().label
        try:
            yield
        except DifferentCode:
            raise
        except CaseAbsent as error:
            raise CannotConfirm(f"{label} {error}") from None
        except WorkerFault as error:
            if isinstance(error, WorkerDied) and not self.recipe().is_base:
                self._death = error.row_error
            raise CannotConfirm(error.row_error) from None
        except CaseError as error:
            raise CannotConfirm(f"in {label}, {error}") from None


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
    head: Workers,
    progress: Progress,
    other_sides: Callable[[], Sequence[Workers]] = tuple,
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
