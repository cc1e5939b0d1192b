"""What is measured for each check beside the time. A baseline keeps these, under `checks`."""

import dataclasses
import math
import statistics
import string
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from ..units import significant

STORED_SITES = 12  # a baseline keeps the largest

R = TypeVar("R", bound="Record")


def _explanation() -> Any:
    """A field for this run's reasons. It changes too often for a baseline to keep it."""
    return field(default="", metadata={"explains": True})


@dataclass(frozen=True)
class Record:
    """Its numbers are never negative, and a file leaves out the fields that have their default."""

    omits_defaults = True

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if type(value) in (int, float) and not 0 <= value < 1e18:
                raise ValueError(f"{name} must be from 0 to 1e18, not {value}")

    def to_store(self: R) -> R:
        """Without its explanations."""
        stored: dict[str, Any] = {}
        for each in dataclasses.fields(self):
            value = getattr(self, each.name)
            if each.metadata.get("explains"):
                stored[each.name] = ""
            elif isinstance(value, Record):
                stored[each.name] = value.to_store()
            elif isinstance(value, tuple):
                stored[each.name] = tuple(item.to_store() for item in value)
        return replace(self, **stored)


@dataclass(frozen=True)
class SiteAmount(Record):
    """How much one operator adds to a metric at one call site."""

    line_id: str  # names the line by its text, since its number changes with each edit above it
    operator: str
    module: str
    detail: str  # which may change while it stays the same call site, such as a shape
    amount: float
    line: str = _explanation()
    remark: str = _explanation()  # what the prediction knows of its cause


@dataclass(frozen=True)
class Occurrence(Record):
    """How often something happens at one place in the source."""

    kind: str  # an operator, or the name of one of the compiler's metrics
    source: str  # the line's text, the function's name, or the operator's shapes
    count: int
    description: str = _explanation()


@dataclass(frozen=True)
class MeanMetrics(Record):
    ratio: float  # the mean of a long run over the typical call
    settled: float | None = None  # the path that later calls take over the first call's
    error: float = 0
    spread: float = 0
    cause: str = _explanation()
    reach: str = _explanation()  # why the run was shorter than wanted, if it was


@dataclass(frozen=True)
class LeakMetrics(Record):
    bytes: float  # for each call
    where: str = _explanation()


@dataclass(frozen=True)
class TritonCompiles(Record):
    """Those beyond the first of each kernel."""

    launches: int
    variants: int = 0
    tunings: int = 0
    culprit: str = _explanation()


@dataclass(frozen=True)
class CompileMetrics(Record):
    graphs: int
    breaks: int = 0
    recompiles: int = 0
    eager: int = 0  # the functions that fall back to eager
    sites: tuple[Occurrence, ...] = ()
    triton: TritonCompiles | None = None


@dataclass(frozen=True)
class PredictedMetrics(Record):
    time_us: float
    model: str  # a digest of the model and the target
    device_us: float = 0  # of its kernels
    idle_us: float = 0  # the part of the time in which the GPU waits for the host
    exposed_comm_us: float = 0
    comm_us: float = 0  # of collectives and copies, hidden or not
    is_graphed: bool = False  # a CUDA graph launches most of its kernels
    error: float = 0  # if the time is the mean of calls that random numbers steer
    sites: tuple[SiteAmount, ...] = ()  # on the critical path, in microseconds


@dataclass(frozen=True)
class WorkMetrics(Record):
    cost_us: float
    operators: int = 0
    views: int = 0
    bytes: int = 0
    flops: int = 0
    comparisons: int = 0
    python_calls: int = 0
    flops_by_dtype: dict[str, int] = field(default_factory=dict)
    sites: tuple[SiteAmount, ...] = ()  # in microseconds
    error: float = 0  # of the cost, if it is the mean of calls that random numbers steer
    unpriced: tuple[Occurrence, ...] = ()  # on a target: operators with no FLOP formula
    uncertain: tuple[Occurrence, ...] = ()  # on a target: those whose time depends on values
    predicted: PredictedMetrics | None = None  # on a GPU target
    next_call: "WorkMetrics | None" = None  # if it does other work than the first


@dataclass(frozen=True)
class CommMetrics(Record):
    calls: int
    bytes: int = 0
    link_bytes: int = 0  # on a GPU target: what crosses the links
    calls_by_site: tuple[SiteAmount, ...] = ()  # each has a collective's kind and its dtype
    bytes_by_site: tuple[SiteAmount, ...] = ()


@dataclass(frozen=True)
class FeatureCount(Record):
    """How many of a kernel's instructions have one feature."""

    feature: str
    count: int
    bits: int = 0  # of a load or a store


@dataclass(frozen=True)
class MachineCode(Record):
    """That of all the kernels with one name."""

    name: str
    digest: str = ""
    registers: int = 0
    spill_bytes: int = 0
    shared_bytes: int = 0
    features: tuple[FeatureCount, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.digest.strip(string.hexdigits):
            raise ValueError(f"digest must be hexadecimal, not {self.digest!r}")

    def count_of(self, feature: str, bits: int = 0) -> int:
        return sum(own.count for own in self.features if (own.feature, own.bits) == (feature, bits))


@dataclass(frozen=True)
class KernelMetrics(Record):
    kernels: int
    machine_code: tuple[MachineCode, ...] = ()


@dataclass(frozen=True)
class MemoryMetrics(Record):
    peak_bytes: int
    heap_bytes: int | None = None  # the peak in Python's heap
    total_bytes: int | None = None  # on a virtual GPU, with what was there before the call
    unreached_bytes: int = 0  # the part of the total that the call can't reach
    peak_error: int = 0  # if the peak is the mean of calls that random numbers steer
    spread: float = 0
    sites: tuple[SiteAmount, ...] = ()  # what is live at the peak


@dataclass(frozen=True)
class ThreadMetrics(Record):
    count: int  # that the project's imports leave torch
    cores: int
    setter: str = _explanation()


@dataclass(frozen=True)
class SyncMetrics(Record):
    count: int
    sites: tuple[Occurrence, ...] = ()


@dataclass(frozen=True)
class HostTime(Record):
    us: float
    probe_us: float | None = None  # of the dispatch probe, at about the same moment
    spread: float = 0


@dataclass(frozen=True)
class SpeedupMetrics(Record):
    ratio: float
    error: float = 0
    reference: str = _explanation()


@dataclass(frozen=True)
class Metrics(Record):
    """Each field has its check's name, and is None if that wasn't measured."""

    mean: MeanMetrics | None = None
    leak: LeakMetrics | None = None
    compile: CompileMetrics | None = None
    work: WorkMetrics | None = None
    comm: CommMetrics | None = None
    kernel: KernelMetrics | None = None
    memory: MemoryMetrics | None = None
    threads: ThreadMetrics | None = None
    syncs: SyncMetrics | None = None
    launch: HostTime | None = None
    first_call: HostTime | None = None
    speedup: SpeedupMetrics | None = None

    @property
    def by_check(self) -> dict[str, Any]:
        return {name: own for name, own in vars(self).items() if own is not None}

    def __bool__(self) -> bool:
        return bool(self.by_check)


@dataclass(frozen=True)
class Observations:
    """What one process has seen of a case, beside its typical time."""

    metrics: Metrics = field(default_factory=Metrics)
    obstacles: dict[str, str] = field(default_factory=dict)  # why a check has no metrics
    varying: tuple[str, ...] = ()  # the checks whose metrics may differ in another process

    def __bool__(self) -> bool:
        return bool(self.metrics or self.obstacles)


def median_of(seen: Sequence[R]) -> R:
    """One check's metrics over some processes. The spread is that of the first field."""
    first = seen[0]
    numeric = [name for name, value in vars(first).items() if type(value) in (int, float)]
    columns = {name: [getattr(each, name) or 0 for each in seen] for name in numeric}
    medians = {name: statistics.median_high(values) for name, values in columns.items()}
    leading = columns[numeric[0]]
    if "spread" in medians and len(set(leading)) > 1 and min(leading) > 0:
        medians["spread"] = significant(statistics.stdev(map(math.log, leading)), 2)
    return replace(first.to_store(), **medians)
