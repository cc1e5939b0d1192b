"""The `floor` check: whether utilization is below `min_utilization`. It needs no baseline."""

from typing import TYPE_CHECKING

import numpy as np

from ...records.finding import Finding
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

    def needs_samples(self, options: "CaseOptions") -> bool:
        return bool(options.min_utilization)

    def judge(self, evidence: Evidence) -> Finding | None:
        floor = evidence.criteria.min_utilization_pct
        measurement = evidence.measurement
        if not (floor and evidence.limit):
            return None
        work = measurement.description.work
        if not work.total_bytes:
            reason = (
                "min_utilization needs a byte count; state it with read_bytes= and write_bytes="
            )
            return self.finding("regressed", reason, {})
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
