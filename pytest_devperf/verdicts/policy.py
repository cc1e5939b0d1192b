"""Which verdicts fail a test. Green means that every case was judged, and that none lost."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from ..records.finding import UNJUDGED, Excuse
from ..records.result import Result


@dataclass(frozen=True)
class Policy:
    """The one rule for a gated run, a comparison of records and a bisection."""

    allowed: Collection[str] = ()  # verdicts that pass though they judge nothing
    recorded: Collection[str] = ()  # verdicts whose cases this run records
    paired: bool = False
    first_look: bool = False

    def applied(self, result: Result) -> Result:
        return replace(result, excuse=self._excuse(result))

    def fails(self, result: Result) -> bool:
        if result.accepted:
            return False
        if result.verdict == "regressed":  # if recording it fails, the whole run will
            return not (result.recordable and "regressed" in self.recorded)
        return result.verdict == "error" or self.applied(result).lacks_a_verdict

    def _excuse(self, result: Result) -> Excuse | None:
        if result.verdict not in UNJUDGED:
            return None
        if result.verdict in self.recorded and result.recordable:
            return "updated"
        if self.first_look:
            return "first look"
        if result.verdict in self.allowed:
            return "allowed"
        if result.verdict == "new" and self.paired:
            return "base lacks it"
        if result.verdict == "skipped" and not result.ran_before:
            return "never ran"
        return None
