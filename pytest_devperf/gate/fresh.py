"""Measuring a case again in other processes."""

import contextlib
from collections.abc import Callable, Iterator

from ..errors import CaseError
from ..measure.prepared import PreparedCase, Request
from ..records.measurement import CaseInfo
from ..workers.group import Target, WorkerFault, WorkerGroup
from ..workers.pool import Pool
from ..workers.remote import CaseAbsent, RemoteCase, RemoteTest
from .case_run import CaseRun
from .confirm import CannotConfirm

_SLOTS_KEPT = 6  # further processes are seldom needed, and each holds memory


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
    if change := other.description.signature.difference(description.signature):
        raise DifferentCode(f"its {change}")


class FreshProcesses:
    """The workers that run one version of the code. Each slot is another process or group."""

    def __init__(self, pool: Pool, target: Callable[[], Target]) -> None:
        self.pool, self.target = pool, target

    def start(self, slot: int, ranks: int) -> WorkerGroup:
        return self.pool.group(self.target(), slot, ranks)

    def is_running(self, slot: int, ranks: int) -> bool:
        return self.pool.has(self.target(), slot, ranks)

    def release(self, slot: int, ranks: int) -> None:
        self.pool.release(self.target(), slot, ranks)

    @contextlib.contextmanager
    def case(
        self,
        run: CaseRun,
        slot: int,
        first: PreparedCase,
        checks: tuple[str, ...],
        batch_calls: int | None = None,
    ) -> Iterator[PreparedCase]:
        """The case that `first` is, prepared in a process that hasn't measured it yet."""
        if run.origin.only_here:
            raise CannotConfirm(run.origin.only_here)
        label = self.target().label
        request = Request(thorough=False, batch_calls=batch_calls, checks=checks)
        code = first.code if isinstance(first, RemoteCase) else run.options.code
        try:
            group = self.start(slot, run.origin.ranks)
            test = RemoteTest(group, run.origin, run.rerun_seconds(), [run.origin.name])
            with test.held_at(run.origin.name, request) as case:
                require_same_case(case, code, first.description)
                yield case
        except DifferentCode:
            raise
        except CaseAbsent as error:
            raise CannotConfirm(f"{label} {error}") from None
        except WorkerFault as error:
            raise CannotConfirm(error.row_error) from None
        except CaseError as error:
            raise CannotConfirm(f"in {label}, {error}") from None
        finally:
            if slot >= _SLOTS_KEPT:
                self.release(slot, run.origin.ranks)
