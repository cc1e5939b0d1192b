"""What a call holds at its peak."""

from dataclasses import dataclass, field

from ..units import format_size

PARAMETERS = "parameters"
GRADIENTS = "gradients"
OPTIMIZER_STATE = "optimizer state"
ACTIVATIONS = "activations"  # made in a module's forward pass
TEMPORARIES = "temporaries"  # made anywhere else in the call
GRAPH_POOLS = "CUDA graphs' pools"  # what they keep beyond their tensors
OTHER = "other tensors"  # inputs, buffers, and all else that was there before


@dataclass(frozen=True, slots=True)
class Holding:
    """The tensors that one operator on one line has made, and that are live at the peak."""

    module: str
    line: str
    operator: str
    dtype: str
    shape: str  # of the largest
    tensors: int
    bytes: int
    line_id: str = ""  # a digest of the line's text


@dataclass(frozen=True)
class MemoryUse:
    """Only a virtual GPU tells what was there before the call, and of which kind all is."""

    holdings: tuple[Holding, ...]  # the largest
    peak_line: str = ""
    before_bytes: int = 0
    capacity_bytes: int | None = None
    by_kind: dict[str, int] = field(default_factory=dict)
    activations: dict[str, int] = field(default_factory=dict)  # by module
    reserved_bytes: int | None = None  # the most that torch's allocator would hold on one device

    @property
    def kinds(self) -> str:
        """Such as `12 GiB of parameters, 3 GiB of activations`."""
        return ", ".join(f"{format_size(size)} of {kind}" for kind, size in self.by_kind.items())
