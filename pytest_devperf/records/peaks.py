"""The rates that count as 100% utilization."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class PeakBandwidth:
    """The bandwidth that counts as 100% utilization."""

    gbps: float
    source: str

    def __post_init__(self) -> None:
        require_positive(gbps=self.gbps)


@dataclass(frozen=True, slots=True)
class PeakRate:
    """The FLOP rate that counts as 100% utilization in one dtype."""

    tflops: float
    dtype: str
    source: str

    def __post_init__(self) -> None:
        require_positive(tflops=self.tflops)


def require_positive(**values: float) -> None:
    for name, value in values.items():
        if not 1e-9 <= value <= 1e15:  # beyond these, their products and squares would overflow
            raise ValueError(f"{name} must be above zero, from 1e-9 to 1e15, not {value}")


@dataclass(frozen=True, slots=True)
class Peaks:
    """What `--devperf-peak` gives. Only a vendor sheet has FLOP rates."""

    bandwidth: PeakBandwidth
    rates: tuple[PeakRate, ...] = ()
