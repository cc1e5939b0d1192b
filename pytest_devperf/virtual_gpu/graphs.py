"""`torch.cuda.CUDAGraph`. It notes what is captured, and tells the listeners at each replay."""

import contextlib
import itertools
import weakref
from collections.abc import Callable, Sequence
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
from ..compat.torch_waits import waits_of
from ..compat.triton_launches import TritonLaunch
from . import native, values
from .listening import Captured, Finished, Listener, Order, listening, report_replay
from .shapes import mapped

_pools = itertools.count(1)


def new_pool() -> tuple[int, int]:
    return 0, next(_pools)


class VirtualGraph:
    """Its pool keeps all the memory that its capture has used, for as long as it lives."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._capturing = contextlib.ExitStack()
        self._capture = Capture()
        self._pool = 0, 0
        self._release: Callable[[], object] = int

    def capture_begin(self, pool: tuple[int, int] | None = None, *args: Any, **kwargs: Any) -> None:
        self.reset()
        self._pool = pool or new_pool()
        _, number = self._pool
        native.call("count_graph", number, 1)
        self._release = weakref.finalize(self, native.call, "count_graph", number, -1)
        native.call("allocate_for_graph", number)
        self._capturing.callback(native.call, "allocate_for_graph", 0)
        self._capture = Capture()
        self._capturing.enter_context(values.capturing())
        self._capturing.enter_context(listening(self._capture))
        self._capturing.enter_context(self._capture)

    def capture_end(self) -> None:
        self._capturing.close()

    def replay(self) -> None:
        report_replay(self._capture.captured, self._pool[1])

    def pool(self) -> tuple[int, int]:
        return self._pool

    def reset(self) -> None:
        self._release()
        self._capture = Capture()

    def instantiate(self) -> None:
        """There is nothing to prepare."""

    def register_generator_state(self, generator: Any) -> None:
        """Its replays draw no numbers."""


class Capture(OperatorMode, Listener):
    """Keeps each operator that works on the device, each of Triton's launches, and their order."""

    def __init__(self) -> None:
        super().__init__()
        self.captured: list[Captured] = []
        self._own_stream = native.call("current_stream")

    def dispatch(self, operator: Any, args: Any, kwargs: Any) -> Any:
        schema = schema_of(operator)
        tensors = tensors_among([args, list(kwargs.values())])
        if waits_of(schema.name, args, kwargs) and any(each.is_cuda for each in tensors):
            self.waited(schema.full_name)
        opened = self.opened(operator, tensors, args, kwargs)
        before = len(self.captured)
        result = opened() if opened else operator(*args, **kwargs)
        call = OperatorCall(operator, args, kwargs, result, tensors, tensors_among(result))
        if opened:
            has_kernel = schema.may_have_own_kernel and len(self.captured) == before
        else:
            has_kernel = not (call.is_alias or call.moves_no_data)
        if has_kernel and any(each.is_cuda for each in (*tensors, *call.results)):
            self.ran_inside(call)
        elif schema.name == "wait_tensor":
            self.ordered(native.call("current_stream"), Finished(tensors))
        return result

    def waited(self, operator: str, stream: int | None = None, mark: int = 0) -> None:
        raise RuntimeError(
            "CUDA error: operation not permitted when stream is capturing. "
            f"{operator} makes the host wait for the device"
        )

    def ran_inside(self, call: OperatorCall) -> None:
        self._keep(native.call("current_stream"), _outlined_call(call))

    def launched(self, launch: TritonLaunch) -> None:
        outline = launch._replace(tensors=_outlined(launch.tensors), seconds=0)
        self._keep(native.call("current_stream"), outline)

    def ordered(self, stream: int, order: Order) -> None:
        is_a_collective = isinstance(order, Finished)
        self._keep(stream, Finished(_outlined(order[0])) if is_a_collective else order)

    def _keep(self, stream: int, work: OperatorCall | TritonLaunch | Order) -> None:
        self.captured.append(Captured(None if stream == self._own_stream else stream, work))


class _Rehearsal(Capture):
    def waited(self, operator: str, stream: int | None = None, mark: int = 0) -> None:
        """Nothing is being captured, so it may."""

    def replayed(self, captured: Sequence[Captured], pool: int) -> None:
        self.captured += captured


def work_of(fn: Callable[[], object]) -> list[Captured]:
    """What one call of it has the device do."""
    watch = _Rehearsal()
    with listening(watch), watch:
        fn()
    return watch.captured


def _outlined_call(call: OperatorCall) -> OperatorCall:
    named = {name: _outlined(value) for name, value in call.kwargs.items()}
    return OperatorCall.of(call.operator, _outlined(call.args), named, _outlined(call.result))


def _outlined(given: Any) -> Any:
    with modes_suspended():
        return mapped(_outline, given)


def _outline(value: Any) -> Any:
    """A tensor at the same address that doesn't own its memory, which is freed as it would be."""
    if not (isinstance(value, Tensor) and value.is_cuda):
        return value
    if value.dtype == torch.int32 and value.dim() == 1 and not values.is_blank(value):
        return value  # such as the lengths of sequences, which count
    storage = value.untyped_storage()
    memory = torch._C._construct_storage_from_data_pointer(
        storage.data_ptr(), value.device, storage.nbytes()
    )
    outline = torch.empty(0, dtype=value.dtype, device=value.device)
    outline.set_(memory, value.storage_offset(), value.shape, value.stride())
    values.forget(outline)
    return outline
