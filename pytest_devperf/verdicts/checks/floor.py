"""The `floor` check: whether utilization is below `min_utilization`. It needs no baseline."""

from typing import TYPE_CHECKING

import numpy as np

from ...records.finding import Finding
from ...records.measurement import CaseInfo
from ...records.prediction import PREDICTION_ERROR, Prediction
from ...stats import parameters as params
from ...units import format_beside, significant
from ..evidence import Evidence
from .check import Check

if TYPE_CHECKING:
    from ...calls.options import CaseOptions


class FloorCheck(Check):
    name = "floor"
    default = "by keyword"
    floor = "min_utilization"
    is_counted = True

    def needs_samples(self, options: "CaseOptions") -> bool:
        return bool(options.min_utilization)

    def judge(self, evidence: Evidence) -> Finding | None:
        floor = evidence.criteria.min_utilization_pct
        measurement = evidence.measurement
        if not (floor and (evidence.predicted or (evidence.limit and measurement.is_timed))):
            return None
        work = measurement.description.work
        if not work.total_bytes:
            reason = (
                "min_utilization needs a byte count; state it with read_bytes= and write_bytes="
            )
            return self.finding("regressed", reason, {})
        if evidence.predicted:
            return self._predicted(evidence.predicted, measurement.description, floor)
        assert evidence.limit
        gbps = evidence.criteria.floor_limit_gbps or evidence.limit.gbps
        fastest = float(min(map(np.median, measurement.readings.samples_by_process())))
        best = work.utilization(fastest, gbps)
        overall = work.utilization(measurement.seconds, gbps)
        reason = f"utilization is {format_beside(overall, floor, significant_digits=4)}%"
        if gbps != evidence.limit.gbps:
            reason += f" of the baseline's peak of {gbps:g} GB/s"
        if significant(best, 4) != significant(overall, 4):
            shown = format_beside(best, floor, significant_digits=4)
            reason += f", and {shown}% in the best of {evidence.processes} processes"
        figures = {"utilization_pct": significant(best), "min_utilization_pct": floor}
        if best >= floor:
            return self.finding("pass", f"{reason}, which meets min_utilization={floor:g}", figures)
        settled = evidence.processes >= params.MEDIAN_PROCESSES
        reason += f", below min_utilization={floor:g}"
        return self.finding("regressed", reason, figures, settled)

    def _predicted(self, predicted: Prediction, case: CaseInfo, floor: float) -> Finding:
        assert case.peak_gbps
        share = case.work.utilization(max(predicted.time_us, 1e-3) / 1e6, case.peak_gbps)
        reason = f"utilization is {format_beside(share, floor, significant_digits=3)}% (predicted)"
        figures = {"utilization_pct": significant(share), "min_utilization_pct": floor}
        if share * PREDICTION_ERROR < floor:
            return self.finding("regressed", f"{reason}, below min_utilization={floor:g}", figures)
        reason += f", which meets min_utilization={floor:g} within the prediction's error"
        return self.finding("pass", reason, figures)
