"""What one call did, as a plain list of events. Counts, memory and the prediction come from it."""

import re
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from .source import Line

E = TypeVar("E")

_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")


class CallSite(NamedTuple):
    module: int  # its key in `Trace.module_paths`, or 0 outside of any module
    line: Line


class Operand(NamedTuple):
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: str


class Product(NamedTuple):
    batch: int
    rows: int
    columns: int
    depth: int
    alignment: int = 16  # in bytes, of its matrices' rows


class Convolution(NamedTuple):
    groups: int
    pixels: int  # of the whole batch
    outputs: int  # channels in each group
    inputs: int
    taps: int
    is_channels_last: bool
    passes: int = 1  # a backward pass may make two gradients
    bias_bytes: int = 0  # what adding its bias moves


class Attention(NamedTuple):
    kernel: str  # "flash", "efficient" or "cudnn"
    heads: int  # of the whole batch
    queries: int
    keys: int
    is_backward: bool = False
    has_mask: bool = False  # as a tensor


class TritonCode(NamedTuple):
    """What a kernel's machine code adds to its time. The defaults are the best that it could be."""

    resident_programs: int = 32  # on each multiprocessor
    spill_bytes: int = 0
    has_tensor_cores: bool = True
    is_pipelined: bool = True


class TritonWork(NamedTuple):
    """What all the programs of one launch do."""

    programs: int
    balance: float  # their whole work, over that of the longest
    loaded_bytes: int
    stored_bytes: int
    distinct_bytes: int  # those read and those written, each once
    sector_bytes: int  # what the cache serves for the loads and the stores
    atomic_bytes: int = 0
    flops: tuple[tuple[str, int], ...] = ()  # of its products, by dtype
    tile: tuple[int, int] = (128, 128)  # the result of its largest product
    arithmetic: int = 0  # other operations on floats
    float64_arithmetic: int = 0
    steps: int = 0  # how often a program waits for loads: once, and in each round of a loop
    bytes_by_line: tuple[tuple[str, int], ...] = ()
    code: TritonCode = TritonCode()


Form = Product | Convolution | Attention | TritonWork | None


@dataclass(slots=True)
class HostWork:
    """A stretch of Python at one call site."""

    site: CallSite
    python_calls: int = 1


@dataclass(slots=True)
class View:
    """An operator that moves no data."""

    site: CallSite
    operator: str


@dataclass(slots=True)
class Launch:
    """One run of an operator's kernel, or of one of Triton's."""

    site: CallSite
    operator: str
    bytes: int
    flops: int = 0
    dtype: str = ""  # of its FLOPs
    skipped_flops: int = 0  # those that a causal mask saves
    comparisons: int = 0
    shape: tuple[int, ...] = ()  # of its data, as a reason names it
    operands: tuple[Operand, ...] = ()
    options: tuple[Any, ...] = ()  # the plain arguments that pick its kernel, or size its work
    stream: int = 0
    called_as: str = ""  # the operator that the code has asked for, if this is a part of one
    is_on_host: bool = False
    is_replayed: bool = False  # by a graph, so the host doesn't launch it
    is_priced: bool = True  # unless it may have FLOPs, and has no formula for them
    is_uncertain: bool = False  # its time depends on values, as with atomics that may collide
    form: Form = None
    access: str = "dense"  # or "strided" or "transposed"
    builds: Mapping[str, Any] | None = None  # a Triton kernel's, by configuration
    tuning: Hashable = None  # the autotuner that has chosen among those, with its key
    uncounted: str = ""  # why a Triton kernel's work is unknown, if it is

    @property
    def work(self) -> Hashable:
        """All that its time depends on."""
        sizes = self.bytes, self.flops, self.skipped_flops, self.comparisons
        first = self.operands[:3]
        return self.operator, sizes, self.dtype, self.form, self.access, first, True in self.options


@dataclass(slots=True)
class Copy(Launch):
    """One between the host and the device."""

    link_bytes: int = 0
    is_to_host: bool = False
    is_pinned: bool = False
    is_blocking: bool = True  # the host waits until it is done


@dataclass(slots=True)
class Transfer:
    """Data that moves between ranks. It follows the launch of its operator."""

    site: CallSite
    operator: str
    kind: str
    dtype: str
    bytes: int
    stream: int = 0
    ranks: tuple[int, ...] = ()  # only a virtual GPU tells them
    mark: int = 0  # by which a stream joins it
    is_replayed: bool = False


@dataclass(slots=True)
class Collective(Transfer):
    """Any but a receipt, which the rank that sends counts."""


@dataclass(slots=True)
class StreamEvent:
    """An event is recorded on a stream."""

    stream: int
    mark: int


@dataclass(slots=True)
class Join:
    """A stream waits for an event, or for a collective."""

    site: CallSite
    stream: int
    mark: int


@dataclass(slots=True)
class Wait:
    """The host waits for an event, or else for a stream, or else for the whole device."""

    site: CallSite
    operator: str
    stream: int | None = None
    mark: int = 0


@dataclass(slots=True)
class Pause:
    """The host is busy where no Python call is counted, as in a collection of garbage."""

    site: CallSite
    cause: str
    bytes: int = 0  # that the allocator gives back


@dataclass(slots=True)
class Allocation:
    """A new block of memory, or more for one that is resized."""

    site: CallSite | None  # None for what was there before the call
    block: int
    bytes: int
    operator: str = ""
    dtype: str = ""
    shape: tuple[int, ...] = ()
    kind: str = ""  # one of those in `records.memory`, where the allocator tells of all blocks
    stream: int = 0
    device: int = 0


@dataclass(slots=True)
class Free:
    block: int
    bytes: int


TimedEvent = HostWork | View | Launch | Transfer | Wait | Pause  # the others take no time
TraceEvent = TimedEvent | StreamEvent | Join | Allocation | Free


@dataclass(frozen=True)
class Trace:
    events: list[TraceEvent]
    module_paths: Mapping[int, str] = field(default_factory=dict)
    residents: list[Allocation] = field(default_factory=list)  # the blocks from before the call
    unreached_bytes: int = 0  # among those, what the call has no part in
    made_up_reads: tuple[Line, ...] = ()  # at which made-up values may have steered the call
    guessed_lines: tuple[Line, ...] = ()  # at which guesses decide how much work it does
    runs_compiled_code: bool = False

    def of_kind(self, kind: type[E]) -> Iterator[E]:
        return (event for event in self.events if isinstance(event, kind))

    def module_path(self, site: CallSite) -> str:
        return self.module_paths.get(site.module, "")

    def layer_name(self, site: CallSite) -> str:
        """The module's path with `*` for an index, so that the layers of a model count as one."""
        return _INDEX.sub("*", self.module_path(site))
