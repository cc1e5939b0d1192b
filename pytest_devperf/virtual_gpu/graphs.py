"""`torch.cuda.CUDAGraph`. It notes what is captured, and tells the listeners at each replay."""

import contextlib
from typing import Any

import torch
from torch import Tensor

from ..compat.torch_operators import (
    OperatorCall,
    OperatorMode,
    modes_suspended,
    schema_of,
    tensors_among,
)
from ..compat.triton_launches import TritonLaunch
from . import values
from .listening import Listener, listening, report_replay
from .shapes import mapped


class VirtualGraph:
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._capturing = contextlib.ExitStack()
        self._capture = _Capture()

    def capture_begin(self, *args: Any, **kwargs: Any) -> None:
        self._capture = _Capture()
        self._capturing.enter_context(values.capturing())
        self._capturing.enter_context(listening(self._capture))
        self._capturing.enter_context(self._capture)

    def capture_end(self) -> None:
        self._capturing.close()

    def replay(self) -> None:
        report_replay(self._capture.captured)

    def pool(self) -> tuple[int, int]:
        return 0, 0

    def reset(self) -> None:
        """It holds no memory."""


class _Capture(OperatorMode, Listener):
    """Keeps each operator that works on the device, and each of Triton's launches."""

    def __init__(self) -> None:
        super().__init__()
        self.captured: list[OperatorCall | TritonLaunch] = []

    def dispatch(self, operator: Any, args: Any, kwargs: Any) -> Any:
        tensors = tensors_among([args, list(kwargs.values())])
        opened = self.opened(operator, tensors, args, kwargs)
        before = len(self.captured)
        result = opened() if opened else operator(*args, **kwargs)
        call = OperatorCall(operator, args, kwargs, result, tensors, tensors_among(result))
        if opened:
            has_kernel = schema_of(operator).may_have_own_kernel and len(self.captured) == before
        else:
            has_kernel = not (call.is_alias or call.moves_no_data)
        if has_kernel and any(each.is_cuda for each in (*tensors, *call.results)):
            named = {name: _outlined(value) for name, value in kwargs.items()}
            self.captured.append(
                OperatorCall.of(operator, _outlined(args), named, _outlined(result))
            )
        return result

    def launched(self, launch: TritonLaunch) -> None:
        tensors = _outlined(launch.tensors)
        self.captured.append(launch._replace(tensors=tensors, updated=_outlined(launch.updated)))


def _outlined(given: Any) -> Any:
    with modes_suspended():
        return mapped(_outline, given)


def _outline(value: Any) -> Any:
    """A tensor at the same address that doesn't own its memory, which is freed as it would be."""
    if not (isinstance(value, Tensor) and value.is_cuda):
        return value
    storage = value.untyped_storage()
    memory = torch._C._construct_storage_from_data_pointer(
        storage.data_ptr(), value.device, storage.nbytes()
    )
    outline = torch.empty(0, dtype=value.dtype, device=value.device)
    return outline.set_(memory, value.storage_offset(), value.shape, value.stride())
