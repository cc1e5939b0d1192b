"""`torch.cuda`'s streams and events, on those that torch has for any accelerator."""

import atexit
import ctypes
import functools
from typing import Any

import torch

from ..compat.torch_internals import never_compile
from . import native
from .listening import Awaited, Recorded, report_order, report_wait

_NEVER_RECORDED = 1 << 62


@functools.cache
def follow_events() -> Any:
    """Those of autograd too. The hook is returned so that the cache keeps it alive."""
    kind = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_bool)
    hook = kind(never_compile(_note_order))
    native.call("set_order_hook", hook)
    atexit.register(native.call, "set_order_hook", None)
    return hook


def _note_order(stream: int, mark: int, is_a_wait: bool) -> None:
    report_order(stream, Awaited(mark) if is_a_wait else Recorded(mark))


class VirtualEvent(torch.Event):
    cuda_event = 0

    def __new__(cls, enable_timing: bool = False, *args: Any, **kwargs: Any) -> "VirtualEvent":
        return super().__new__(cls, "cuda", enable_timing=enable_timing)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """`__new__` has taken the arguments."""

    def synchronize(self) -> None:
        report_wait("synchronize", mark=self.event_id or _NEVER_RECORDED)

    def elapsed_time(self, end_event: Any) -> float:
        """It is made up. Zero would make a rate infinite."""
        return 1.0


class VirtualStream(torch.Stream):
    priority = 0

    def __new__(cls, device: Any = None, priority: int = 0, **identity: int) -> "VirtualStream":
        if identity:
            return super().__new__(cls, **identity)
        return super().__new__(
            cls, torch.device("cuda", device) if type(device) is int else device or "cuda"
        )

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        """`__new__` has taken the arguments."""

    @property
    def cuda_stream(self) -> int:
        return self.stream_id

    def record_event(self, event: Any = None) -> Any:
        event = event or VirtualEvent()
        event.record(self)
        return event

    def synchronize(self) -> None:
        report_wait("synchronize", self.stream_id)

    def wait_event(self, event: Any) -> None:
        event.wait(self)

    @staticmethod
    def priority_range() -> tuple[int, int]:
        return 0, -3


def current_identity(device: int = 0) -> tuple[int, int, int]:
    stream = torch._C._accelerator_getStream(device)
    return stream.stream_id, stream.device_index, stream.device_type


def default_identity(device: int = 0) -> tuple[int, int, int]:
    return 0, *current_identity(device)[1:]


def make_current(**identity: int) -> None:
    torch._C._accelerator_setStream(torch.Stream(**identity))
