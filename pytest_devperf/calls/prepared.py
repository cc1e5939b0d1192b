"""A case that is ready to be sampled, in this process or in another."""

from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from ..records.breakdown import Breakdown
from ..records.fingerprint import Facts
from ..records.measurement import CacheMode, CaseInfo, Measurement
from ..records.metrics import Metrics
from ..records.readings import Block

# An operator of the catalogue states its work, whether `impl` or torch itself runs it.
Kind = Literal["callable", "impl", "torch"]


@dataclass(frozen=True)
class Request:
    """How a case is to be made ready."""

    thorough: bool = True  # check its output, and trace its operators
    timed: bool = True  # or else it is only observed
    extended_run: bool = False  # for rare costs, even if its code is the baseline's
    call_limit: float | None = None  # give up if one call takes longer, in seconds
    batch_calls: int | None = None  # as on the other side of a pair
    checks: tuple[str, ...] = ()  # those to take observations for
    expected: Metrics = field(default_factory=Metrics)  # its baseline's
    fingerprint: bool = False  # take one
    known_code: Facts = ()  # from its baseline's fingerprint
    cache: CacheMode | None = None  # as its baseline's, in place of the mode that would be inferred
    winners: dict[str, str] = field(default_factory=dict)  # of autotuners on a real GPU, by kernel

    @staticmethod
    def further(first: Measurement) -> "Request":
        """For a process after the first, which looks again only at what may differ."""
        return Request(
            thorough=False,
            timed=first.is_timed,
            extended_run=True,
            checks=first.varying_checks,
            expected=first.description.observations.metrics,
            cache=first.description.signature.cache,
        )


class PreparedCase(Protocol):
    """What the gate samples. It may be in this process, in a worker, or on ranks."""

    description: CaseInfo

    def block(self) -> Block:
        """A few samples, with probes between them."""

    def turn(self, core: int, batches: int) -> float:
        """One side's turn in a paired run: one sample, from at most so many batches."""

    def details(self) -> dict[str, Any]:
        """What the samples so far tell about this kind of case."""

    def breakdown(self) -> Breakdown:
        """Where a call's time goes. It is empty where that can't be told, or is plain."""

    def save_profile(self, path: str) -> None: ...
