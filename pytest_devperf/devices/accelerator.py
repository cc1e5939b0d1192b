"""torch's accelerators: CUDA, ROCm, XPU, MPS, and those that vendors register."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from ..compat.torch_internals import spin_kernel
from ..units import GIB, MIB
from . import host, nvidia
from .accelerator_memory import AcceleratorMemory
from .description import DeviceType, Properties
from .device_stream import DeviceStream
from .graphs import Graphs
from .protocol import Device
from .side_streams import SideStreams
from .streams import StreamPool
from .timers import EventTimer, HostTimer, QueueTimer, TimedBatch

_ASSUMED_CACHE = 64 * MIB  # more than most accelerators' last level
# ROCm reports only the L2 cache, and an MI300X has 256 MiB more behind it.
_ROCM_CACHE = 256 * MIB
_PROBE_LEAD = 400e-6  # long enough for the host to launch the probes meanwhile
_PROBE_CYCLES = 1 << 16  # dwarfs the timer's resolution


class Accelerator(Device):
    """Drives any device through its module `torch.<type>`, using the functions that it has."""

    # The device can only be probed through torch, so the probes change with it.
    probe_versions: tuple[str, ...] = ("python", "numpy", "torch")
    batch_seconds = 300e-6  # a longer batch of short kernels could overflow the queue
    loads_lazily = True

    def __init__(
        self, kind: DeviceType, device: torch.device, threads: int, module: Any = None
    ) -> None:
        self.device = device
        self._index = device.index or 0
        self._module = module or torch.get_device_module(device.type)
        self._spin = spin_kernel(self._module)
        describe = getattr(self._module, "get_device_properties", None)
        self._properties = describe(self._index) if describe else None
        self._is_nvidia = nvidia.makes(device)
        self.backend = kind.report_name or kind.name.upper()
        self.collective_backend = kind.collective_backend
        self.profiler_activity = kind.profiler_activity
        self.profiler_lingers = self._is_nvidia  # CUPTI stays attached, and detaching may hang
        self.flush_instruction_cache = kind.flush_instruction_cache
        self.name = str(self._property("name") or host.cpu_model())  # MPS is part of the CPU
        self._reported_cache = self._property("L2_cache_size", "last_level_cache_size")
        is_rocm = device.type == "cuda" and not self._is_nvidia
        self.cache_bytes = self._reported_cache or _ASSUMED_CACHE
        if is_rocm:
            self.cache_bytes = max(self.cache_bytes, _ROCM_CACHE)
        # Slices of one card share its name, and differ in these.
        self._units = self._property("multi_processor_count", "max_compute_units")
        memory = self._property("total_memory")
        self.memory: AcceleratorMemory = AcceleratorMemory(self, self._module, memory)
        size = f"{round(memory / GIB)}GiB" if memory else ""
        self.traits = (f"{self._units}cu" if self._units else "", size)
        runtime = getattr(torch.version, "hip" if is_rocm else device.type, None)
        driver = nvidia.driver_version() if self._is_nvidia else self._property("driver_version")
        self.versions = {k: str(v) for k, v in (("runtime", runtime), ("driver", driver)) if v}
        # On MPS, reading a timing event that has been waited for never returns.
        events = kind.name != "mps"
        own = {"module": self._module, "index": self._index, "events": events}
        self.streams = StreamPool(functools.partial(DeviceStream, **own))
        self._side_streams = SideStreams(self._module, self._index, self.streams)
        self._timer = (
            EventTimer(self._module, self._side_streams, self.now)
            if events
            else HostTimer(self._module, self.streams, self.now)
        )

    def _property(self, *names: str) -> Any:
        return next(filter(None, (getattr(self._properties, name, None) for name in names)), None)

    def properties(self) -> Properties:
        def limit(attribute: int, *names: str) -> Any:
            if self._is_nvidia:
                return nvidia.attribute(self._index, attribute)
            return self._property(*names)

        major = self._property("major")
        grid = tuple(map(limit, nvidia.MAX_GRID_SIZE))
        threads = limit(nvidia.MAX_THREADS, "max_threads_per_block", "max_work_group_size")
        shared = limit(nvidia.SHARED_MEMORY, "shared_memory_per_block", "local_mem_size")
        return Properties(
            name=self.name,
            memory_bytes=self.memory.total or None,
            cache_bytes={"L2": self._reported_cache} if self._reported_cache else {},
            driver_version=self.versions.get("driver"),
            runtime_version=self.versions.get("runtime"),
            supports_float16=self._supports(torch.float16),
            supports_bfloat16=self._supports(torch.bfloat16),
            compute_capability=(major, self._property("minor") or 0) if major else None,
            multiprocessors=self._units,
            warp_size=self._property("warp_size"),
            max_threads_per_block=threads,
            max_threads_per_multiprocessor=self._property("max_threads_per_multi_processor"),
            shared_memory_per_block=shared,
            max_grid_size=grid if all(grid) else None,
        )

    def _supports(self, dtype: torch.dtype) -> bool:
        try:
            return bool((torch.ones(1, dtype=dtype, device=self.device) * 2).item() == 2)
        except (RuntimeError, TypeError):
            return False

    def selected(self) -> contextlib.AbstractContextManager[object]:
        select = getattr(self._module, "device", None)  # MPS has one device, and no such context
        return select(self._index) if select else contextlib.nullcontext()

    def make_current(self) -> None:
        if hasattr(self._module, "set_device"):
            self._module.set_device(self._index)

    @functools.cached_property
    def _is_exclusive(self) -> bool:
        return self._is_nvidia and nvidia.is_exclusive(self._index)

    def admits_one_process(self) -> bool:
        return self._is_exclusive

    def expect_streams(self, streams: Sequence[torch.Stream]) -> None:
        self._side_streams.expected = [s for s in streams if s.device.type == self.device.type]

    def synchronize(self) -> None:
        with self.selected():
            self._module.synchronize()
        self.streams.synchronize()

    def time(self, work: Callable[[], object]) -> float:
        return self._timing(work, 0).seconds

    def queue_timer(self) -> QueueTimer | None:
        return QueueTimer(self._timing, self._probe_device) if self._spin else None

    def _timing(self, work: Callable[[], object], lead: float) -> TimedBatch:
        with self.selected():
            return self._timer.time(work, lead)

    def captured(self, work: Callable[[], object]) -> Callable[[], object]:
        self.synchronize()
        with self.selected():
            return self._graphs.captured(work)

    @contextlib.contextmanager
    def on_the_graphs_stream(self) -> Iterator[None]:
        self.synchronize()
        try:
            with self._module.stream(self._graphs.stream):
                yield
        finally:
            self.synchronize()

    def release_graphs(self) -> None:
        if "_graphs" in vars(self):
            self._graphs.release()

    @functools.cached_property
    def _graphs(self) -> Graphs:
        return Graphs(self._module, self.device, self.name)

    def throttled(self) -> bool:
        return bool(self._throttle_check and self._throttle_check())

    @functools.cached_property
    def _throttle_check(self) -> Callable[[], bool] | None:
        return nvidia.throttle_check(self._index) if self._is_nvidia else None

    def flush_cache(self) -> None:
        self._buffer.sum()  # a read leaves no dirty lines for the next kernel to write back

    def probe(self) -> dict[str, float]:
        if self._spin:
            probes = self._probe_device()
        else:
            self.flush_cache()  # keeps the queue busy, so that the launch isn't timed
            probes = {"memory": self.time(self.flush_cache)}
        return probes | {"dispatch": self.host_probe()}

    def _probe_device(self) -> dict[str, float]:
        # The memory probe must not pay for writing back what the case left in the cache. It must
        # pay for what another process leaves there between two timings, as the case does.
        self.flush_cache()
        probes = {"clock": lambda: self._spin(_PROBE_CYCLES), "memory": self.flush_cache}
        return {name: self._timing(work, _PROBE_LEAD).seconds for name, work in probes.items()}

    @functools.cached_property
    def _buffer(self) -> torch.Tensor:
        with torch.inference_mode(False):
            return torch.ones(self.cache_bytes // 2, dtype=torch.float32, device=self.device)
