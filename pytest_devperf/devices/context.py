"""The device as a test sees it."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor

from ..errors import InputError, unknown
from .description import MemoryStats, Properties
from .protocol import Device
from .streams import Event, Stream, StreamPool

PINNING_DEVICES = ("cuda", "xpu")  # the others copy from any host memory

Memory = Literal["device", "pinned", "unified"]


class DeviceContext:
    """The value of the `device_context` fixture."""

    def __init__(self, backend: Device) -> None:
        self._backend = backend

    @property
    def device(self) -> torch.device:
        return self._backend.device

    @property
    def name(self) -> str:
        """The device's model."""
        return self._backend.name

    @property
    def properties(self) -> Properties:
        return self._backend.properties()

    @property
    def streams(self) -> StreamPool:
        return self._backend.streams

    def event(self, name: str = "unnamed") -> Event:
        """An event for `stream.record_event(event)`. Its name appears in a time-out's message."""
        return self.streams.event(name)

    def memory_stats(self) -> MemoryStats:
        return self._backend.memory.stats()

    def allocate(
        self, shape: Sequence[int], dtype: torch.dtype = torch.float32, memory: Memory = "device"
    ) -> Tensor:
        """An uninitialized tensor on the device, in pinned host memory, or in unified memory."""
        if memory == "device":
            return torch.empty(tuple(shape), dtype=dtype, device=self.device)
        if memory == "pinned":
            pin = self.device.type in PINNING_DEVICES
            return torch.empty(tuple(shape), dtype=dtype, device="cpu", pin_memory=pin)
        if memory != "unified":
            raise unknown("kind of memory", memory, ("device", "pinned", "unified"))
        raw = self._backend.memory.unified(math.prod(shape) * dtype.itemsize)
        if raw is None:
            raise InputError(f"{self.name} has no unified memory; use memory='pinned'")
        return raw.view(dtype).view(tuple(shape))

    def copy(self, destination: Tensor, source: Tensor, stream: Stream | None = None) -> None:
        """Between any two places, other devices too. It blocks, unless it is given a stream."""
        self._run(stream, lambda: destination.copy_(source, non_blocking=bool(stream)))

    def memset(self, tensor: Tensor, byte: int = 0, stream: Stream | None = None) -> None:
        """Set every byte of a contiguous tensor. It blocks, unless it is given a stream."""
        self._run(stream, functools.partial(tensor.view(-1).view(torch.uint8).fill_, byte))

    def _run(self, stream: Stream | None, work: Callable[[], object]) -> None:
        if stream:
            stream.launch(work)
        else:
            work()
            self._backend.synchronize()

    def synchronize(self) -> None:
        """Wait for all work on the device, and raise what its streams have raised."""
        self._backend.synchronize()

    def __repr__(self) -> str:
        return f"<DeviceContext {self.device}: {self.name}>"


def on_host(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """The tensor in host memory, pinned if the device copies from pinned memory."""
    if device.type in ("cpu", "meta"):
        return tensor
    return tensor.cpu().pin_memory() if device.type in PINNING_DEVICES else tensor.cpu()
