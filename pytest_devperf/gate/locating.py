"""Adding where a case's time goes to what is known of it."""

from dataclasses import replace

from ..errors import CaseError
from ..measure.prepared import PreparedCase
from ..records.breakdown import shares_of
from ..records.measurement import Measurement
from .evidence import Evidence


def with_breakdown(measurement: Measurement, case: PreparedCase) -> Measurement:
    try:
        return replace(measurement, breakdown=measurement.breakdown or case.breakdown())
    except CaseError:  # the verdict stands without it
        return measurement


def located(case: PreparedCase, base: PreparedCase | None, evidence: Evidence) -> Evidence:
    """`base` is the other side of a paired run."""
    baseline, other = evidence.baseline, evidence.other_side
    if base and baseline and other and (other := with_breakdown(other, base)).breakdown:
        baseline = replace(baseline, shares=shares_of(other.breakdown))
    measurement = with_breakdown(evidence.measurement, case)
    return replace(evidence, measurement=measurement, baseline=baseline, other_side=other)
