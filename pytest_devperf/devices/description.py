"""What there is to know about a kind of device, and about one device."""

from collections.abc import Callable
from dataclasses import dataclass

from torch.profiler import ProfilerActivity


@dataclass(frozen=True)
class DeviceType:
    """A kind of accelerator that torch knows. It is driven through the module `torch.<name>`."""

    name: str
    collective_backend: str = ""  # for torch.distributed; without one, groups are skipped
    profiler_activity: ProfilerActivity | None = None
    report_name: str = ""  # the `Backend` in ByteMLPerf's files; by default, the name in capitals
    flush_instruction_cache: Callable[[], object] | None = None


@dataclass(frozen=True)
class Properties:
    """A device's fixed properties. One that doesn't apply or isn't reported is None."""

    name: str
    memory_bytes: int | None
    cache_bytes: dict[str, int]  # by level: L2, L3
    driver_version: str | None
    runtime_version: str | None
    supports_float16: bool
    supports_bfloat16: bool
    compute_capability: tuple[int, int] | None = None
    multiprocessors: int | None = None
    warp_size: int | None = None
    max_threads_per_block: int | None = None
    max_threads_per_multiprocessor: int | None = None
    shared_memory_per_block: int | None = None
    max_grid_size: tuple[int, ...] | None = None


@dataclass(frozen=True)
class MemoryStats:
    """Memory use in bytes. On the CPU it is the whole process's, as torch keeps no count."""

    allocated: int
    reserved: int
    peak: int
    free: int
