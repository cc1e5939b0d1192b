"""Adding where a case's time goes to what is known of it."""

from dataclasses import replace

from ..calls.prepared import PreparedCase
from ..errors import CaseError
from ..records.measurement import Measurement


def with_breakdown(measurement: Measurement, case: PreparedCase) -> Measurement:
    if not measurement.is_timed:
        return measurement
    try:
        breakdown = case.breakdown()
    except CaseError:  # the verdict stands without it
        return measurement
    if not (measurement.breakdown and breakdown):
        return replace(measurement, breakdown=measurement.breakdown or breakdown)
    return replace(measurement, further_breakdowns=(*measurement.further_breakdowns, breakdown))
