"""A test that runs in a crew, and its cases as subjects."""

import contextlib
from collections.abc import Iterator
from typing import Any

from .. import errors
from ..measure.options import CaseOptions
from ..measure.prepared import Request
from ..records.codec import decode, encode
from ..records.measurement import CaseInfo
from ..records.readings import Block
from ..records.result import Origin
from ..records.row import Work
from .group import WorkerGroup
from .process import Message


class Absent(Exception):
    """The other process didn't get as far as the case. The message says why."""


class Raised(errors.CaseError):
    """The callable raised in the other process."""


class RemoteCase:
    def __init__(self, crew: WorkerGroup, description: CaseInfo) -> None:
        self._crew, self.description = crew, description

    def block(self) -> Block:
        return decode(Block, self._ask("block"))

    def turn(self, core: int, batches: int) -> float:
        return float(self._ask("turn", core=core, batches=batches))

    def details(self) -> dict[str, Any]:
        return dict(self._ask("details"))

    def save_profile(self, path: str) -> None:
        self._ask("profile", path=path)

    def _ask(self, order: str, **fields: Any) -> Any:
        answer = self._crew.ask(order, 10 * self.description.call_seconds, **fields)[0]
        if answer["event"] == "failed":
            raise _error(answer)
        return answer["value"]


class RemoteTest:
    """Steps through a test's cases. At each, the test waits to be measured or sent on."""

    def __init__(self, crew: WorkerGroup, origin: Origin, allowance: float = 0) -> None:
        self._crew, self._allowance = crew, allowance
        order = {"test": origin.test, "device": origin.device, "problem": origin.problem}
        self._answers = crew.ask("run", allowance, **order)

    @property
    def at_case(self) -> bool:
        return self._crew.alive and self._answers[0]["event"] == "case"

    @property
    def options(self) -> CaseOptions:
        return decode(CaseOptions, self._answers[0]["options"])

    @property
    def work(self) -> Work:
        return decode(Work, self._answers[0]["work"])

    @property
    def endings(self) -> dict[int, Message]:
        """Each rank's outcome and report, once no case is left."""
        return {answer["rank"]: answer for answer in self._answers}

    @property
    def absence(self) -> str:
        """Why a case never came, once the test has ended."""
        ending = self._answers[0]
        return {
            "missing": "has no such test",
            "passed": "has no such case in this test",
            "skipped": f"skips the test ({ending.get('summary')})",
            "failed": f"fails before it gets to the case ({ending.get('summary')})",
        }[ending["outcome"]]

    def open(self, request: Request) -> RemoteCase:
        answers = self._crew.ask("open", self._allowance, request=encode(request))
        if answers[0]["event"] == "failed":
            raise _error(answers[0])
        answer = min(answers, key=lambda answer: answer["rank"])
        return RemoteCase(self._crew, decode(CaseInfo, answer["description"]))

    def advance(self, **fields: Any) -> None:
        """On to the next case, or to the end."""
        self._answers = self._crew.ask("advance", self._allowance, **fields)

    def finish(self) -> None:
        while self.at_case:
            self.advance()


@contextlib.contextmanager
def remote_case(
    crew: WorkerGroup, origin: Origin, request: Request, allowance: float = 0
) -> Iterator[RemoteCase]:
    """Run a test in the crew up to this case, and hold it there."""
    test = RemoteTest(crew, origin, allowance)
    while test.at_case and test.options.name != origin.name:
        test.advance()
    if not test.at_case:
        raise Absent(test.absence)
    try:
        yield test.open(request)
    except Exception:
        with contextlib.suppress(errors.CaseError):
            test.finish()
        raise
    except BaseException:
        crew.close()
        raise
    # The samples stand, whatever becomes of the rest of the test.
    with contextlib.suppress(errors.CaseError):
        test.finish()


def _error(answer: Message) -> errors.CaseError:
    kind: type[errors.CaseError] = getattr(errors, answer["kind"], Raised)
    return kind(answer["summary"])
