"""What the checks judge."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

from ..records.baseline import Baseline, version_difference
from ..records.confirmation import Confirmation
from ..records.finding import Criteria
from ..records.measurement import CallSummary, Measurement
from ..records.metrics import Metrics
from ..records.peaks import PeakBandwidth
from ..records.prediction import Prediction
from ..stats import parameters as params
from ..stats.decision import DecisionRule, most_pairs
from ..stats.estimate import Estimate
from ..stats.paired import paired_estimate

M = TypeVar("M")


@dataclass(frozen=True)
class Evidence:
    """All that is known of a case so far, in one form for stored, paired and offline runs."""

    measurement: Measurement
    limit: PeakBandwidth | None
    criteria: Criteria
    cases: int  # in the whole run
    baseline: Baseline | None = None  # stored, or fitted to the base or to an earlier record
    estimate: Estimate | None = None  # of the slowdown against it
    absence: str = ""  # why there is no baseline, if there is none
    other_side: Measurement | None = None  # the base, in a paired run
    can_confirm: bool = True  # whether more processes could be asked
    remark: str = ""  # on how the two sides were matched
    confirmation: Confirmation | None = None  # of the comparison with a stored baseline

    def confirmed_by(self, confirmation: Confirmation | None) -> "Evidence":
        """Turns with the old code take the place of the comparison with the stored time."""
        estimate = self.estimate
        if confirmation and confirmation.old_turns and confirmation.new_turns:
            estimate = paired_estimate(confirmation.old_turns, confirmation.new_turns)
        return replace(self, estimate=estimate, confirmation=confirmation)

    @property
    def is_same_code(self) -> bool:
        """Whether only the machine can have changed its time."""
        return bool(self.confirmation and self.confirmation.by == "same code")

    @property
    def rule(self) -> DecisionRule:
        tolerance = self.criteria.tolerance_pct
        most = params.MOST_PROCESSES
        if not self.can_confirm:
            most = self.compared
        elif self.other_side or (self.estimate and self.estimate.paired):
            most = most_pairs(tolerance)
        is_strict = bool(self.confirmation and self.confirmation.may_be_outside)
        return DecisionRule(tolerance, self.cases, most, is_strict)

    @property
    def drift(self) -> str:
        """Why either side's samples don't show the user's call, if they don't."""
        at_base = self.other_side.drift if self.other_side else ""
        return self.measurement.drift or (f"at the base, {at_base}" if at_base else "")

    @property
    def doubt(self) -> str:
        """Why either side's work can't be judged by what was seen of it, if it can't."""
        at_base = self.other_side.description.doubt if self.other_side else ""
        return self.measurement.description.doubt or (f"at the base, {at_base}" if at_base else "")

    @property
    def max_spread(self) -> float:
        """The widest SD between processes with which a baseline can still judge the case."""
        widest = max(params.MAX_SPREAD, self.rule.threshold / 2)
        # Launches of ranks often differ by 25%, and a tripled time still fails.
        return 2 * widest if self.measurement.description.work.group > 1 else widest

    @property
    def version_difference(self) -> str:
        """Between a target's stored counts and these. A paired run may mean to compare versions."""
        if not (self.criteria.target and self.baseline) or self.other_side:
            return ""
        return version_difference(self.baseline.software, self.measurement.description.software)

    def before_and_now(self, pick: Callable[[Metrics], M | None]) -> tuple[M, list[M]] | None:
        """One check's metrics in the baseline and in each process, if both sides have them."""
        before = pick(self.baseline.metrics) if self.baseline else None
        seen = self.measurement.metrics(pick)
        return (before, seen) if before is not None and seen else None

    @property
    def predicted(self) -> Prediction | None:
        return self.measurement.description.predicted

    @property
    def processes(self) -> int:
        return self.measurement.processes

    @property
    def compared(self) -> int:
        """The processes, or pairs of them, that the estimate rests on."""
        return len(self.estimate.slowdowns) if self.estimate else self.processes

    @property
    def traces(self) -> tuple[CallSummary | None, CallSummary | None]:
        """The baseline's, and this run's."""
        before = self.baseline.trace if self.baseline else None
        return before, self.measurement.description.trace
