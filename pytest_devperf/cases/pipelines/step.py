"""One step of a pipeline."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from torch import Tensor

from ...devices.streams import Stream
from ...errors import InputError

Data = str | Tensor


@dataclass(frozen=True, eq=False)
class Step:
    """One call in a pipeline. Its data are tensors, or names of values that steps returned.

    `fn` gets as many as it requires of: what it reads, the tensors that it writes, and its
    `shapes`. What it returns becomes the names in `writes`.
    """

    fn: Callable[..., Any]
    reads: Data | Sequence[Data] = ()
    writes: Data | Sequence[Data] = ()
    stream: str | Stream | None = None  # a role, a name, or "host"
    _: KW_ONLY
    shapes: Data | Sequence[Data] = ()  # inputs of which only the shape is used
    ring: int | None = None  # makes it a collective, on that ring's stream
    name: str | None = None

    @staticmethod
    def to_device(source: Tensor, destination: Tensor) -> "Step":
        return Step(_copy, source, destination, "h2d", name="copy to device")

    @staticmethod
    def to_host(source: Tensor, destination: Tensor) -> "Step":
        return Step(_copy, source, destination, "d2h", name="copy to host")

    @property
    def label(self) -> str:
        return self.name or str(getattr(self.fn, "__name__", type(self.fn).__name__))

    @property
    def stream_name(self) -> str:
        if self.stream is not None:
            return self.stream.name if isinstance(self.stream, Stream) else self.stream
        if self.ring is not None:
            return f"comm{self.ring or ''}"
        both = listed(self.reads), listed(self.writes)
        sides = [{x.is_cpu for x in data if isinstance(x, Tensor)} for data in both]
        if sides in ([{True}, {False}], [{False}, {True}]):  # only a copy can do that
            return "h2d" if sides[0] == {True} else "d2h"
        return "compute"

    @functools.cached_property
    def arguments(self) -> list[Data]:
        reads = listed(self.reads)
        shapes = listed(self.shapes)
        written = (x for x in listed(self.writes) if isinstance(x, Tensor))
        filled = [x for x in written if all(x is not read for read in reads)]
        offered = [*reads, *filled, *shapes]
        try:
            parameters = list(inspect.signature(self.fn).parameters.values())
        except (TypeError, ValueError):  # torch's own functions have no signature
            return [*reads, *shapes]
        if any(p.kind is p.VAR_POSITIONAL for p in parameters):
            return [*reads, *shapes]
        positional = (p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD)
        required = sum(p.default is p.empty for p in positional)
        if required > len(offered):
            raise InputError(
                f"step {self.label!r} takes {required} arguments, but has {len(offered)} in its "
                "reads, writes and shapes"
            )
        return offered[:required]


def listed(data: Data | Sequence[Data]) -> list[Data]:
    return [data] if isinstance(data, str | Tensor) else list(data)


def _copy(source: Tensor, destination: Tensor) -> None:
    destination.copy_(source, non_blocking=True)
