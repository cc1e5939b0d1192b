"""What one call did, as a plain list of events. Counts and memory are read from it alone."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from ..records.source import Line

E = TypeVar("E")

_INDEX = re.compile(r"(?<![^.])\d+(?![^.])")


class CallSite(NamedTuple):
    module: int  # its key in `Trace.module_paths`, or 0 outside of any module
    line: Line


class Operand(NamedTuple):
    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: str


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
    is_priced: bool = True  # unless it is a custom operator that has no FLOP formula
    builds: Mapping[str, Any] | None = None  # a Triton kernel's, by configuration


@dataclass(slots=True)
class Copy(Launch):
    """One between the host and the device."""

    link_bytes: int = 0


@dataclass(slots=True)
class Collective:
    """It follows the launch of its operator."""

    site: CallSite
    operator: str
    kind: str
    dtype: str
    bytes: int
    stream: int = 0


@dataclass(slots=True)
class Wait:
    """The host waits for the device."""

    site: CallSite
    operator: str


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


TraceEvent = HostWork | View | Launch | Collective | Wait | Allocation | Free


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
