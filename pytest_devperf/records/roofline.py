"""What bounds a case: the memory, the arithmetic, or the cost of calling."""

from typing import Literal

from .measurement import CaseInfo
from .peaks import PeakBandwidth, PeakRate

Bound = Literal["memory", "compute", "overhead"]

# Dispatching an operator, or starting a kernel, takes about this long whatever its size.
_OPERATOR_SECONDS = 2e-6


def bound_of(case: CaseInfo, bandwidth: PeakBandwidth, rate: PeakRate | None) -> Bound:
    """The largest of the three least times. No timing is in it, so that noise can't change it."""
    work = case.work
    trace = case.trace
    operators = max(sum(trace.operators.values()), 1) if trace else 1
    temporaries = max(trace.allocated_bytes - work.write_bytes, 0) if trace else 0
    traffic = 0 if case.only_views else work.total_bytes + 2 * temporaries
    times: dict[Bound, float] = {
        "overhead": operators * _OPERATOR_SECONDS,
        "memory": traffic / bandwidth.gbps / 1e9,
        "compute": work.flops / rate.tflops / 1e12 if work.flops and rate else 0,
    }
    return max(times, key=times.__getitem__)
