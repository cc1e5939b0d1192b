"""Opening a case in another process."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from ..calls.prepared import Request
from ..errors import CaseError
from ..records.measurement import CaseInfo
from ..records.origin import Origin
from ..workers.group import Recipe, WorkerDied, WorkerFault, WorkerGroup
from ..workers.pool import Pool
from ..workers.remote import CaseAbsent, RemoteCase, RemoteTest


class CannotConfirm(Exception):
    """No further process can measure the case. The message says why."""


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


class FreshProcesses:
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
            raise CannotConfirm(f"{self._death}, so no further process ran the fixtures")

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
