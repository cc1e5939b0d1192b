"""A test that runs in a group of workers, and its cases as the controller sees them."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

from ... import errors
from ...calls.options import CaseOptions
from ...calls.prepared import PreparedCase, Request
from ...records.origin import Origin
from ...records.result import Result
from ...records.row import Work
from . import messages
from .group import WorkerGroup
from .messages import Ended, Offer
from .protocol import Message

RERUN_MARGIN = 3  # another process may take this many times as long to get to a case


class CaseAbsent(Exception):
    """The other process's test ended before it got to the case."""

    def __init__(self, ending: Ended) -> None:
        texts = {
            "missing": "has no such test",
            "passed": "has no such case in this test",
            "skipped": f"skips the test ({ending.summary})",
            "failed": f"fails before it gets to the case ({ending.summary})",
        }
        super().__init__(texts[ending.outcome])
        self.ending = ending


class CaseRaised(errors.CaseError):
    """The case's own code raised in another process."""

    def __init__(self, failure: messages.Failed) -> None:
        super().__init__(failure.summary)
        self.failure = failure


class RemoteCase(messages.CaseProxy):
    """A case that is prepared in a group of workers."""

    def __init__(self, group: WorkerGroup, opened: messages.Opened, options: CaseOptions) -> None:
        self._group = group
        self.code = options.code
        self.max_time = options.max_time
        self.description = opened.description
        self.libraries = opened.libraries

    def _send(self, order: messages.CaseOrder) -> messages.Answer:
        answers = self._group.ask(order, allowance=10 * self.description.call_seconds)
        return cast(messages.Answer, _answer(answers))


class RemoteTest:
    """Steps through a test's cases. At each, the test waits to be measured or sent on."""

    def __init__(
        self,
        group: WorkerGroup,
        origin: Origin,
        allowance: float = 0,
        wanted: Iterable[str | None] = (),
    ) -> None:
        """`wanted` names the cases that will be opened, where that is known."""
        self.group = group
        self.origin = origin
        self._allowance = allowance
        self.offered: list[CaseOptions] = []  # its cases so far
        names = tuple(filter(None, wanted))
        self._ask(messages.RunTest(origin.test, origin.device, origin.problem, names))

    @property
    def offer(self) -> Offer | None:
        """The case at which it waits, until it has ended."""
        answer = self._answers[0]
        return answer if self.group.alive and isinstance(answer, Offer) else None

    @property
    def endings(self) -> dict[int, Ended]:
        """Each rank's outcome, earliest first, once no case is left."""
        return cast(dict[int, Ended], self._answers)

    def open(self, request: Request) -> RemoteCase:
        offer = cast(Offer, self.offer)
        opened = _answer(self.group.ask(messages.Open(request), self._allowance))
        assert isinstance(opened, messages.Opened)
        return RemoteCase(self.group, opened, offer.options)

    def advance(self, result: Result | None = None) -> None:
        """Go on to the next case, or to the end."""
        self._ask(messages.Advance(result))

    def finish(self) -> None:
        while self.offer:
            self.advance()

    def has_offered(self, name: str | None) -> bool:
        return any(options.name == name for options in self.offered)

    def go_to(self, name: str | None) -> None:
        """Run the test up to the case of this name."""
        while self.offer and self.offer.options.name != name:
            self.advance()
        if not self.offer:
            raise CaseAbsent(self.endings[0])

    def _ask(self, order: Message) -> None:
        self._answers = self.group.ask(order, self._allowance)
        offer = self.offer
        if offer:
            self.offered.append(offer.options)


class GroupCase:
    """A case whose ranks are all workers. `test` gives their test, waiting at this case."""

    value: Any = None  # the outputs stay on the ranks

    def __init__(self, work: Work, test: Callable[[], RemoteTest]) -> None:
        self.work = work
        self._test = test

    def run_once(self) -> None:
        self._test()

    @contextlib.contextmanager
    def prepared(self, request: Request) -> Iterator[PreparedCase]:
        case = self._test().open(request)
        self.work = case.description.work
        yield case


def _answer(answers: dict[int, Message]) -> Message:
    """Rank 0's answer. If the ranks failed, the earliest failure is raised."""
    first = next(iter(answers.values()))
    if isinstance(first, messages.Failed):
        if not first.error:
            raise CaseRaised(first)
        raise getattr(errors, first.error, errors.CaseError)(first.summary)
    return answers[0]
