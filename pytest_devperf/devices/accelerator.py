"""torch's accelerators: CUDA, ROCm, XPU and MPS."""

import contextlib
import functools
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch

from ..core.units import GIB, MIB
from . import host, host_probes

_ASSUMED_CACHE = 64 * MIB
# ROCm reports only the L2 cache, and an MI300X has 256 MiB more behind it.
_ROCM_CACHE = 256 * MIB


class Accelerator:
    # The device can only be probed through torch, so the probes change with it.
    probe_versions: tuple[str, ...] = ("python", "numpy", "torch")

    def __init__(self, device: torch.device, threads: int) -> None:
        self.device = torch.device(device.type, device.index or 0)
        self._module: Any = torch.get_device_module(device.type)
        describe = getattr(self._module, "get_device_properties", None)
        self._properties = describe(self.device.index) if describe else None
        self.backend = {"cuda": "GPU"}.get(device.type, device.type.upper())
        self.name = str(self._property("name") or host.cpu_model())  # MPS is part of the CPU
        reported = self._property("L2_cache_size", "last_level_cache_size") or _ASSUMED_CACHE
        is_rocm = device.type == "cuda" and torch.version.hip is not None
        self.cache_bytes = max(int(reported), _ROCM_CACHE if is_rocm else 0)
        # Slices of one card share its name, and differ in these.
        units = self._property("multi_processor_count", "max_compute_units")
        memory = self._property("total_memory")
        self.traits: tuple[str, ...] = (
            f"{units}cu" if units else "",
            f"{round(memory / GIB)}GiB" if memory else "",
        )
        runtimes = {name: getattr(torch.version, name, None) for name in ("cuda", "hip", "xpu")}
        runtimes["driver"] = self._property("driver_version")
        self.versions: Mapping[str, str] = {k: str(v) for k, v in runtimes.items() if v}

    def _property(self, *names: str) -> Any:
        return next(filter(None, (getattr(self._properties, name, None) for name in names)), None)

    @contextlib.contextmanager
    def selected(self) -> Iterator[None]:
        select = getattr(self._module, "device", None)  # MPS has one device, and no such context
        with select(self.device.index) if select else contextlib.nullcontext():
            yield

    def levelled(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()  # torch's caching allocator reuses every block

    def pool_size(self) -> int:
        reserved = getattr(self._module, "memory_reserved", None)
        return int(reserved(self.device.index)) if reserved else 0

    def free_memory(self) -> int:
        module = self._module
        if hasattr(module, "mem_get_info"):
            # Some XPU drivers can't tell what is free.
            try:
                free = module.mem_get_info(self.device.index)[0]
                cached = module.memory_reserved(self.device.index)
            except RuntimeError:
                free, cached = self._property("total_memory"), 0
            return int(free + cached - module.memory_allocated(self.device.index))
        if hasattr(module, "recommended_max_memory"):
            return int(module.recommended_max_memory() - module.current_allocated_memory())
        return host.free_memory()

    def release_memory(self) -> None:
        if hasattr(self._module, "empty_cache"):
            self._module.empty_cache()

    def synchronize(self) -> None:
        with self.selected():
            self._module.synchronize()

    def now(self) -> float:
        return time.perf_counter()

    def time(self, work: Callable[[], object]) -> float:
        start, end = (self._module.Event(enable_timing=True) for _ in range(2))
        with self.selected():
            # Nothing waits for earlier work here. The events are queued behind it, and while it
            # runs, the launches of `work` get ahead of the device.
            start.record()
            work()
            end.record()
            self._module.synchronize()
        return float(start.elapsed_time(end)) / 1e3

    def flush_cache(self) -> None:
        self._buffer.sum()  # a read leaves no dirty lines for the next kernel to write back

    def probe(self) -> dict[str, float]:
        self._buffer.sum()  # keeps the queue busy, so that the launch isn't timed
        return {
            "memory": self.time(self._buffer.sum),
            "dispatch": host_probes.seconds_of(host_probes.dispatch),
        }

    def relocate(self, step: int) -> None:
        """The work runs on the device, wherever it is launched from."""

    @functools.cached_property
    def _buffer(self) -> torch.Tensor:
        with torch.inference_mode(False):
            return torch.ones(self.cache_bytes // 2, dtype=torch.float32, device=self.device)
