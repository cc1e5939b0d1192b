"""The messages that run a test in a worker.

controller   RunTest   Open      TakeBlock, TakeTurn, ...   Advance
worker       Offer     Opened    Answer                     Offer, or at last Ended
"""

import abc
from dataclasses import dataclass, field
from typing import Any, Literal, cast

from ...calls.options import CaseOptions
from ...calls.prepared import PreparedCase, Request
from ...records.breakdown import Breakdown
from ...records.measurement import CaseInfo
from ...records.readings import Block
from ...records.result import Result
from ...records.row import Work
from .protocol import Message


@dataclass
class RunTest(Message):
    test: str
    device: str
    problem: dict[str, Any] | None  # a catalogue operator, which needs no test
    wanted: tuple[str, ...] = ()  # a script may leave out its other cases


@dataclass
class Offer(Message):
    """The test has reached a case, and waits for `Open` or `Advance`."""

    options: CaseOptions
    work: Work


@dataclass
class Open(Message):
    request: Request


@dataclass
class Opened(Message):
    description: CaseInfo
    libraries: tuple[str, ...] = ()  # its loaded native code that may be the project's


@dataclass
class TakeBlock(Message): ...


@dataclass
class TakeTurn(Message):
    core: int
    batches: int


@dataclass
class GetDetails(Message): ...


@dataclass
class GetBreakdown(Message): ...


@dataclass
class SaveProfile(Message):
    path: str


@dataclass
class Answer(Message):
    block: Block | None = None
    seconds: float = 0
    details: dict[str, Any] = field(default_factory=dict)
    breakdown: Breakdown = ()


@dataclass
class Failed(Message):
    """In place of `Opened` or `Answer`."""

    error: str  # the exception's class, if it is one of ours
    summary: str
    report: str
    lacks_code: bool = False  # see `errors.lacks_code`


@dataclass
class Advance(Message):
    result: Result | None = None  # for a test on ranks to read


@dataclass
class Ended(Message):
    outcome: Literal["passed", "failed", "skipped", "missing"]
    summary: str = ""
    report: str = ""
    phase: str = ""  # in which it failed
    place: int = 0  # under torchrun: 1 for the rank that ended first, and so on
    lacks_code: bool = False  # see `errors.lacks_code`
    on_ranks: tuple[str | None, ...] = ()  # the cases that it left to the controller's ranks


@dataclass
class TearDown(Message):
    """Give up the fixtures that outlast a test. The answer is `Ended`."""


@dataclass
class Abort(Message):
    """Under torchrun: rank 0 has left the test, so leave any case that is open."""

    reset: bool = False  # the process groups may be out of step, so drop them too


CaseOrder = TakeBlock | TakeTurn | GetDetails | GetBreakdown | SaveProfile


def carry_out(order: CaseOrder, case: PreparedCase) -> Answer:
    match order:
        case TakeBlock():
            return Answer(block=case.block())
        case TakeTurn():
            return Answer(seconds=case.turn(order.core, order.batches))
        case GetDetails():
            return Answer(details=case.details())
        case GetBreakdown():
            return Answer(breakdown=case.breakdown())
    case.save_profile(order.path)
    return Answer()


class CaseProxy(abc.ABC):
    """A prepared case whose methods are sent as messages."""

    description: CaseInfo

    @abc.abstractmethod
    def _send(self, order: CaseOrder) -> Answer: ...

    def block(self) -> Block:
        return cast(Block, self._send(TakeBlock()).block)

    def turn(self, core: int, batches: int) -> float:
        return self._send(TakeTurn(core, batches)).seconds

    def details(self) -> dict[str, Any]:
        return self._send(GetDetails()).details

    def breakdown(self) -> Breakdown:
        return self._send(GetBreakdown()).breakdown

    def save_profile(self, path: str) -> None:
        self._send(SaveProfile(path))
