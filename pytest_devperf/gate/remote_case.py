"""A case that runs on ranks, as the process that judges it sees it."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from ..measure.case import Case, WrappedCase
from ..measure.prepared import PreparedCase, Request
from ..plugin.ranks.leader import Leader
from ..records.codec import encode
from ..records.row import Work
from ..workers.remote import RemoteCase, RemoteTest


class GroupCase:
    """All ranks are workers. `test` gives their test, held at this case."""

    value = None  # the outputs stay on the ranks

    def __init__(self, work: Work, test: Callable[[], RemoteTest]) -> None:
        self.work, self._test = work, test

    def run_once(self) -> None:
        self._test()

    @contextlib.contextmanager
    def prepared(self, request: Request) -> Iterator[PreparedCase]:
        subject: RemoteCase = self._test().open(request)
        self.work = subject.description.work
        yield subject


class LedCase(WrappedCase):
    """This process is rank 0 of a torchrun launch, and has the others do as it does."""

    def __init__(self, case: Case, leader: Leader, ranks: int) -> None:
        self._case, self._leader, self._ranks = case, leader, ranks

    @contextlib.contextmanager
    def prepared(self, request: Request) -> Iterator[PreparedCase]:
        self._post("open", request=encode(request))
        with self._case.prepared(request) as self._subject:
            self.description = self._subject.description
            yield self

    def block(self) -> Any:
        self._post("block")
        return self._subject.block()

    def turn(self, core: int, batches: int) -> float:
        self._post("turn", core=core, batches=batches)
        return self._subject.turn(core, batches)

    def details(self) -> dict[str, Any]:
        self._post("details")
        return self._subject.details()

    def save_profile(self, path: str) -> None:
        self._post("profile", path=path)
        self._subject.save_profile(path)

    def _post(self, order: str, **fields: Any) -> None:
        self._leader.post(order, ranks=self._ranks, **fields)
