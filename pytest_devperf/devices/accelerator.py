"""torch's accelerators: CUDA, ROCm, XPU, MPS, and those that vendors register."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping
from time import perf_counter
from typing import Any

import torch

from ..core.errors import CaseError, Unsupported, first_line
from ..core.units import GIB, MIB
from . import host, host_probes, nvidia
from .description import DeviceType, MemoryStats, Properties
from .device_stream import DeviceStream
from .streams import StreamPool

_ASSUMED_CACHE = 64 * MIB
# ROCm reports only the L2 cache, and an MI300X has 256 MiB more behind it.
_ROCM_CACHE = 256 * MIB
_LONGEST_FILL_SECONDS = 0.02
_SYNCHRONIZE_SECONDS = 50e-6  # an idle device answers within this


class Accelerator:
    # The device can only be probed through torch, so the probes change with it.
    probe_versions: tuple[str, ...] = ("python", "numpy", "torch")
    batch_seconds = 1e-3

    def __init__(
        self, kind: DeviceType, device: torch.device, threads: int, module: Any = None
    ) -> None:
        self.device, self._index = device, device.index or 0
        self._module = module or torch.get_device_module(device.type)
        describe = getattr(self._module, "get_device_properties", None)
        self._properties = describe(self._index) if describe else None
        self._is_nvidia = device.type == "cuda" and torch.version.hip is None
        self.backend = kind.report_name or kind.name.upper()
        self.collective_backend = kind.collective_backend
        self.profiler_activity = kind.profiler_activity
        self.flush_instruction_cache = kind.flush_instruction_cache
        self.name = str(self._property("name") or host.cpu_model())  # MPS is part of the CPU
        self._reported_cache = self._property("L2_cache_size", "last_level_cache_size")
        is_rocm = device.type == "cuda" and not self._is_nvidia
        self.cache_bytes = max(self._reported_cache or _ASSUMED_CACHE, _ROCM_CACHE * is_rocm)
        # Slices of one card share its name, and differ in these.
        self._units = self._property("multi_processor_count", "max_compute_units")
        memory = self._property("total_memory")
        self.traits: tuple[str, ...] = (
            f"{self._units}cu" if self._units else "",
            f"{round(memory / GIB)}GiB" if memory else "",
        )
        versions = {
            "runtime": getattr(torch.version, "hip" if is_rocm else device.type, None),
            "driver": nvidia.driver_version()
            if self._is_nvidia
            else self._property("driver_version"),
        }
        self.versions: Mapping[str, str] = {k: str(v) for k, v in versions.items() if v}
        self.streams = StreamPool(
            functools.partial(DeviceStream, module=self._module, index=self._index)
        )
        self._launch_seconds = 0.0
        self._graph: Any = None

    def _property(self, *names: str) -> Any:
        return next(filter(None, (getattr(self._properties, name, None) for name in names)), None)

    def _ask(self, *functions: str) -> int:
        """The answer of the first of these that the backend has, or 0."""
        found = (getattr(self._module, name) for name in functions if hasattr(self._module, name))
        with self.selected():
            return int(next(found, int)())

    def properties(self) -> Properties:
        def limit(attribute: int, *names: str) -> Any:
            return (
                nvidia.attribute(self._index, attribute)
                if self._is_nvidia
                else self._property(*names)
            )

        major, grid = self._property("major"), tuple(map(limit, nvidia.MAX_GRID_SIZE))
        return Properties(
            name=self.name,
            memory_bytes=self._property("total_memory")
            or self._ask("recommended_max_memory")
            or None,
            cache_bytes={"L2": self._reported_cache} if self._reported_cache else {},
            driver_version=self.versions.get("driver"),
            runtime_version=self.versions.get("runtime"),
            supports_float16=self._supports(torch.float16),
            supports_bfloat16=self._supports(torch.bfloat16),
            compute_capability=(major, self._property("minor") or 0) if major else None,
            multiprocessors=self._units,
            warp_size=self._property("warp_size"),
            max_threads_per_block=limit(
                nvidia.MAX_THREADS_PER_BLOCK, "max_threads_per_block", "max_work_group_size"
            ),
            max_threads_per_multiprocessor=self._property("max_threads_per_multi_processor"),
            shared_memory_per_block=limit(
                nvidia.SHARED_MEMORY_PER_BLOCK, "shared_memory_per_block", "local_mem_size"
            ),
            max_grid_size=grid if all(grid) else None,
        )

    def _supports(self, dtype: torch.dtype) -> bool:
        try:
            return bool((torch.ones(1, dtype=dtype, device=self.device) * 2).item() == 2)
        except (RuntimeError, TypeError):
            return False

    @contextlib.contextmanager
    def selected(self) -> Iterator[None]:
        select = getattr(self._module, "device", None)  # MPS has one device, and no such context
        with select(self._index) if select else contextlib.nullcontext():
            yield

    def levelled(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()  # torch's caching allocator reuses every block

    def pool_size(self) -> int:
        return self._ask("memory_reserved", "driver_allocated_memory")

    def memory_stats(self) -> MemoryStats:
        allocated = self._ask("memory_allocated", "current_allocated_memory")
        peak = self._ask("max_memory_allocated") or allocated
        return MemoryStats(allocated, self.pool_size(), peak, self.free_memory())

    def free_memory(self) -> int:
        allocated = self._ask("memory_allocated", "current_allocated_memory")
        with contextlib.suppress(AttributeError, RuntimeError):  # some XPU drivers can't tell
            return int(self._module.mem_get_info(self._index)[0]) + self.pool_size() - allocated
        total = self._property("total_memory") or self._ask("recommended_max_memory")
        return int(total) - allocated if total else host.free_memory()

    def release_memory(self) -> None:
        if hasattr(self._module, "empty_cache"):
            self._module.empty_cache()

    def unified_bytes(self, size: int) -> torch.Tensor | None:
        if self.device.type == "mps":  # all its memory is shared with the host
            return torch.empty(size, dtype=torch.uint8, device=self.device)
        return nvidia.unified_bytes(self.device, size) if self._is_nvidia else None

    def synchronize(self) -> None:
        with self.selected():
            self._module.synchronize()
        self.streams.synchronize()

    def now(self) -> float:
        return perf_counter()

    def least(self, value: float) -> float:
        return value

    def fill_queue(self) -> None:
        if hasattr(self._module, "_sleep"):
            seconds = min(1.5 * self._launch_seconds + 50e-6, _LONGEST_FILL_SECONDS)
            with self.selected():
                self._module._sleep(int(seconds * self._sleep_rate))

    @functools.cached_property
    def _sleep_rate(self) -> float:
        """The spin kernel's cycles in a second. They are not the core's on every device."""
        cycles, launching = 1 << 20, self._launch_seconds
        seconds = min(self.time(lambda: self._module._sleep(cycles)) for _ in range(2))
        self._launch_seconds = launching
        return cycles / seconds

    def time(self, work: Callable[[], object]) -> float:
        with self.selected():
            start, end = (self._module.Event(enable_timing=True) for _ in range(2))
            # Nothing waits for earlier work here: while it runs, the launches get ahead.
            start.record()
            self.streams._fork()
            began = self.now()
            work()
            self._launch_seconds = self.now() - began
            self.streams._join()
            end.record()
            end.synchronize()
            # Work on a stream that isn't ours escapes the events, and shows as a longer wait.
            ended = self.now()
            self._module.synchronize()
            overhang = self.now() - ended
        return float(start.elapsed_time(end)) / 1e3 + overhang * (overhang > _SYNCHRONIZE_SECONDS)

    def captured(self, work: Callable[[], object]) -> Callable[[], object]:
        kinds = (getattr(self._module, name, None) for name in ("CUDAGraph", "XPUGraph", "Graph"))
        if (kind := next(filter(None, kinds), None)) is None:
            raise Unsupported(
                f"graph=True needs a device that captures graphs, and {self.name} doesn't"
            )
        graph = kind()
        self.synchronize()
        try:
            with self.selected(), self._module.stream(self._capture_stream):
                graph.capture_begin(pool=self._graph.pool() if self._graph else None)
                try:
                    work()
                finally:
                    graph.capture_end()
        except RuntimeError as error:
            raise CaseError(
                f"it can't be captured as a graph ({first_line(error.__context__ or error)}). A "
                "graph can't wait for the host or read a tensor's values; leave out graph=True"
            ) from None
        self._graph = graph  # keeps the memory pool that the next one shares
        replay: Callable[[], object] = graph.replay
        return replay

    @functools.cached_property
    def _capture_stream(self) -> Any:
        return self._module.Stream(self._index)  # the default stream can't be captured

    def throttled(self) -> bool:
        return bool(self._throttle_check and self._throttle_check())

    @functools.cached_property
    def _throttle_check(self) -> Callable[[], bool] | None:
        return nvidia.throttle_check(self._index) if self._is_nvidia else None

    def flush_cache(self) -> None:
        self._buffer.sum()  # a read leaves no dirty lines for the next kernel to write back

    def probe(self) -> dict[str, float]:
        launching = self._launch_seconds
        self.flush_cache()  # keeps the queue busy, so that the launch isn't timed
        memory = self.time(self.flush_cache)
        self._launch_seconds = launching
        return {"memory": memory, "dispatch": host_probes.seconds_of(host_probes.dispatch)}

    def relocate(self, step: int) -> None:
        """The work runs on the device, wherever it is launched from."""

    @functools.cached_property
    def _buffer(self) -> torch.Tensor:
        with torch.inference_mode(False):
            return torch.ones(self.cache_bytes // 2, dtype=torch.float32, device=self.device)
