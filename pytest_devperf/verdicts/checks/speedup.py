"""The `speedup` check: whether a kernel is below `min_speedup`. It needs no baseline."""

import math
import statistics
from typing import TYPE_CHECKING

from ...records.finding import Finding
from ...records.prediction import PREDICTION_ERROR
from ...stats import parameters as params
from ...stats.spread import Spread, spread_of
from ...units import counted, format_beside
from ..evidence import Evidence
from .check import Check

if TYPE_CHECKING:
    from ...calls.options import CaseOptions

_ERROR_OF_A_COST = 2.0  # its prices are round


class SpeedupCheck(Check):
    name = "speedup"
    default = "by keyword"
    floor = "min_speedup"
    is_counted = True

    def needs_samples(self, options: "CaseOptions") -> bool:
        return bool(options.min_speedup)

    def judge(self, evidence: Evidence) -> Finding | None:
        floor = evidence.criteria.min_speedup
        speedup = evidence.measurement.speedup
        if not (floor and speedup):
            return None
        seen = evidence.measurement.metrics(lambda each: each.speedup)
        if evidence.criteria.target:
            return self._on_a_target(evidence, speedup, floor, seen[0].reference)
        margins = [math.log(max(each.ratio, 1e-9) / floor) for each in seen]
        prior = statistics.fmean(each.error for each in seen)
        error = Spread(prior, params.GUESS_DF).pooled(spread_of(margins)).sd / math.sqrt(len(seen))
        clear = abs(math.log(speedup / floor)) > params.CLEAR_Z * error
        is_confirmed = (
            speedup >= floor or sum(margin < 0 for margin in margins) >= params.MEDIAN_PROCESSES
        )
        settled = (clear and is_confirmed) or evidence.processes >= params.MOST_PROCESSES // 2
        reason = (
            f"speedup: it is {format_beside(speedup, floor, significant_digits=3)}× as fast as "
        )
        reason += seen[0].reference or "its reference"
        figures = {"speedup": speedup, "min_speedup": floor}
        if speedup >= floor:
            return self.finding(
                "pass", f"{reason}, which meets min_speedup={floor:g}", figures, settled
            )
        reason += f" in {counted(len(seen), 'process', 'processes')}, below min_speedup={floor:g}"
        return self.finding("regressed", reason, figures, settled)

    def _on_a_target(
        self, evidence: Evidence, speedup: float, floor: float, reference: str
    ) -> Finding:
        error = PREDICTION_ERROR if evidence.predicted else _ERROR_OF_A_COST
        basis = "predicted" if evidence.predicted else "by its cost"
        shown = format_beside(speedup, floor, significant_digits=3)
        reason = f"speedup: it is {shown}× as fast as {reference or 'its reference'} ({basis})"
        figures = {"speedup": speedup, "min_speedup": floor}
        if speedup * error < floor:
            return self.finding("regressed", f"{reason}, below min_speedup={floor:g}", figures)
        reason += f", which meets min_speedup={floor:g} within a factor of {error:g}"
        return self.finding("pass", reason, figures)
