"""The virtual GPU as a device. Nothing is timed on it."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch

from .. import virtual_gpu
from .description import MemoryStats, Properties
from .device_stream import DeviceStream
from .memory import Memory
from .protocol import Device
from .streams import StreamPool


class _VirtualMemory(Memory):
    def stats(self) -> MemoryStats:
        allocated = torch.cuda.memory_allocated()
        peak = torch.cuda.max_memory_allocated()
        return MemoryStats(allocated, torch.cuda.memory_reserved(), peak, self.free())

    def free(self) -> int:
        return max(virtual_gpu.target().usable_bytes - torch.cuda.memory_allocated(), 0)

    def unified(self, size: int) -> torch.Tensor | None:
        return torch.empty(size, dtype=torch.uint8, device="cuda")


class VirtualGpu(Device):
    backend = "GPU"
    is_virtual = True
    probe_versions: tuple[str, ...] = ()
    batch_seconds = 0.0
    collective_backend = "nccl"
    traits: tuple[str, ...] = ()

    def __init__(self) -> None:
        self._target = virtual_gpu.target()
        self.device = torch.device("cuda", 0)
        self.name = self._target.model
        self.cache_bytes = self._target.cache_bytes
        self.versions = {}
        self.memory = _VirtualMemory()
        make = functools.partial(DeviceStream, module=torch.cuda, index=0, events=True)
        self.streams = StreamPool(make)

    def properties(self) -> Properties:
        target = self._target
        own: Any = torch.cuda.get_device_properties(self.device)
        return Properties(
            name=self.name,
            memory_bytes=target.memory_bytes,
            cache_bytes={"L2": target.cache_bytes},
            driver_version=None,
            runtime_version=None,
            supports_float16=True,
            supports_bfloat16=True,
            compute_capability=target.capability,
            multiprocessors=target.multiprocessors,
            warp_size=target.warp_size,
            max_threads_per_block=own.max_threads_per_block,
            max_threads_per_multiprocessor=target.threads_per_multiprocessor,
            shared_memory_per_block=own.shared_memory_per_block,
        )

    def selected(self) -> AbstractContextManager[object]:
        return virtual_gpu.capacity_restored()

    def synchronize(self) -> None:
        torch.cuda.synchronize()
        self.streams.synchronize()

    def time(self, work: Callable[[], object]) -> float:
        """The host's, for a script that asks."""
        start = self.now()
        work()
        return self.now() - start

    def captured(self, work: Callable[[], object]) -> Callable[[], object]:
        return work

    def probe(self) -> dict[str, float]:
        return {}

    def flush_cache(self) -> None:
        """It has none."""
