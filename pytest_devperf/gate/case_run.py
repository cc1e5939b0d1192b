"""One case on its way to a verdict."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..measure.case import Case
from ..measure.options import CaseOptions
from ..records.measurement import CaseInfo, PeakBandwidth
from ..records.result import Origin, Result, Verdict


@dataclass(frozen=True)
class CaseRun:
    id: str
    origin: Origin
    case: Case
    options: CaseOptions
    limit: Callable[[CaseInfo], PeakBandwidth]  # measures it when first asked
    # How long the test has taken so far. Running it again takes about as long.
    age: Callable[[], float]

    def result(self, verdict: Verdict, reason: str, **fields: Any) -> Result:
        return Result(self.id, self.origin, self.case.work, verdict, reason, **fields)
