"""What one call does, in numbers that have no noise."""

from dataclasses import dataclass, field

from .prediction import Prediction


@dataclass(frozen=True, slots=True)
class Traffic:
    """Of one kind of collective. Each call counts its whole buffer once."""

    calls: int
    bytes: int


@dataclass(frozen=True, slots=True)
class CallSiteCounts:
    """What one line does in one module."""

    module: str  # its path from the outermost one, with `*` for an index
    line: str  # as `file.py:12`
    operator: str  # its costliest, if that costs more than the line's Python
    operators: int
    bytes: int
    flops: int
    python_calls: int
    cost_us: float
    shape: str = ""  # of that operator's first input that is no parameter
    line_id: str = ""  # a digest of the line's text


@dataclass(frozen=True)
class Counts:
    """The totals of one call, and its costliest lines."""

    operators: int  # without views
    bytes: int
    flops: int
    syncs: int
    python_calls: int
    collectives: dict[str, Traffic]
    cost_us: float
    views: int = 0  # and allocations, which move no data either
    comparisons: int = 0  # in sorting and searching
    flops_by_dtype: dict[str, int] = field(default_factory=dict)
    sites: tuple[CallSiteCounts, ...] = ()
    cost_by_count: dict[str, float] = field(default_factory=dict)
    made_up_reads: tuple[str, ...] = ()  # the lines at which made-up values may have steered it


@dataclass(frozen=True, kw_only=True)
class CallCounts(Counts):
    """For a plain program, which has no result to read the memory and the prediction from."""

    peak_memory_bytes: int
    predicted: Prediction | None  # only a virtual GPU has one
