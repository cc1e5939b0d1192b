"""What one call does, and the ByteMLPerf row that follows from its latency."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from ..errors import InputError
from ..units import MIB
from .codec import encode

# The share of a collective's buffer that crosses each link on n ranks, as in nccl-tests.
BUS_FACTORS: dict[str, Callable[[int], float]] = {
    "allreduce": lambda n: 2 * (n - 1) / n,
    **dict.fromkeys(["allgather", "reducescatter", "alltoall"], lambda n: (n - 1) / n),
    **dict.fromkeys(["gather", "scatter"], lambda n: (n - 1) / n),
    **dict.fromkeys(["broadcast", "reduce", "p2p"], lambda n: 1.0),
}


@dataclass(frozen=True)
class Work:
    """The shapes, bytes and FLOPs of one call."""

    operator: str
    dtype: str
    shapes: tuple[Any, ...]
    read_bytes: int = 0
    write_bytes: int = 0
    flops: int | None = None
    batch: int = 1
    group: int = 1
    # Set for communication, which counts its buffer once, as `read_bytes`.
    bus_factor: float | None = None

    def __post_init__(self) -> None:
        for name in ("read_bytes", "write_bytes", "flops", "batch", "group", "bus_factor"):
            value = getattr(self, name) or 0
            if not 0 <= value < 1e60:
                raise InputError(f"{name} must be from 0 to 1e60, not {value!s:.20}")

    @property
    def total_bytes(self) -> int:
        return self.read_bytes + self.write_bytes

    @property
    def medium(self) -> Literal["memory", "host link", "link"]:
        """What limits its bandwidth."""
        if self.bus_factor is None:
            return "memory"
        return "host link" if self.operator in ("host2device", "device2host") else "link"

    def gbps(self, seconds: float) -> float:
        return self.total_bytes / seconds / 1e9

    def utilization(self, seconds: float, limit_gbps: float) -> float:
        return self.gbps(seconds) / limit_gbps * 100


def measured_row(work: Work, seconds: float, limit_gbps: float) -> dict[str, Any]:
    utilization = round(work.utilization(seconds, limit_gbps), 2)
    return _row(work, work.gbps(seconds), utilization, seconds, work.batch / seconds)


def error_row(work: Work, error: str) -> dict[str, Any]:
    return _row(work, 0, None, 0, 0) | {"Error": error}


def _row(
    work: Work, gbps: float, utilization: float | None, seconds: float, qps: float
) -> dict[str, Any]:
    head = {"Dtype": work.dtype, "Tensor Shapes": encode(work.shapes)}
    size = {"Memory Size(MB)": round(work.total_bytes / MIB, 2)}
    bandwidth = {"Kernel bandwidth(GB/s)": round(gbps, 2)}
    tail = {"Bandwidth Utilization(%)": utilization, "Avg latency(us)": round(seconds * 1e6, 2)}
    if work.bus_factor is not None:
        bus = {"Bus bandwidth(GB/s)": round(gbps * work.bus_factor, 2)}
        return {**head, **size, "Group": work.group, **bandwidth, **bus, **tail}
    read = round(work.read_bytes / MIB, 2)
    written = round(work.write_bytes / MIB, 2)
    traffic = {"Read IO Size(MB)": read, "Write IO Size(MB)": written}
    return {**head, **traffic, **size, **bandwidth, **tail, "QPS": round(qps, 2)}
