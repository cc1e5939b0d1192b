"""What a GPU target's model predicts for a case. None of it was measured."""

from dataclasses import dataclass

# Nine in ten of the published times that were kept out of the fit lie within about this factor.
PREDICTION_ERROR = 1.3


@dataclass(frozen=True, slots=True)
class Prediction:
    time_us: float  # of one call among many that follow each other
    host_us: float  # how long the host is busy
    device_us: float  # the device's kernels
    exposed_comm_us: float  # the collectives and copies that nothing hides
    bound: str  # "host", "compute", "memory" or "link"
    mfu_pct: float
    bandwidth_utilization_pct: float
    reserved_bytes: int  # what torch's allocator would hold


@dataclass(frozen=True, slots=True)
class Lanes:
    """A picture of the timeline of one call that finds the GPU idle."""

    duration_us: float
    busy: dict[str, str]  # for each lane a digit for each part of the call, where 9 is busy
