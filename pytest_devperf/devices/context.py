"""The device as a test sees it."""

import torch

from .protocol import Device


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

    def synchronize(self) -> None:
        """Wait for all work on the device."""
        self._backend.synchronize()

    def __repr__(self) -> str:
        return f"<DeviceContext {self.device}: {self.name}>"
