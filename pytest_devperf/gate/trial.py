"""One case on its way to a verdict."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..core.measurement import Description, Limit
from ..core.options import CaseOptions
from ..core.result import Origin, Result, Verdict
from ..measure.case import Case


@dataclass(frozen=True)
class Trial:
    id: str
    origin: Origin
    case: Case
    options: CaseOptions
    limit: Callable[[Description], Limit]  # measures it when first asked
    # How long the test has taken so far. Running it again takes about as long.
    age: Callable[[], float]

    def result(self, verdict: Verdict, reason: str, **fields: Any) -> Result:
        return Result(self.id, self.origin, self.case.work, verdict, reason, **fields)
