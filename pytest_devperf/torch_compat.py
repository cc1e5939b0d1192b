"""Every use of torch's private parts. A new release may break these."""

import collections
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree

tree_flatten, tree_unflatten = _pytree.tree_flatten, _pytree.tree_unflatten
tree_leaves, tree_map, tree_map_only = _pytree.tree_leaves, _pytree.tree_map, _pytree.tree_map_only
int_mm = torch._int_mm
TORCH_FUTURE = torch._C.Future


class ProfiledEvent(NamedTuple):
    name: str
    start_ns: int
    duration_ns: int
    thread: int
    nbytes: int  # of an allocation, and negative for a release
    on_host: bool


def version_of(tensor: Tensor) -> int:
    """autograd's count of the writes to a tensor. Inference tensors have none."""
    return 0 if tensor.is_inference() else int(tensor._version)


def sparse_parts(tensor: Tensor) -> list[Tensor]:
    """A COO tensor's indices and values, also where it isn't coalesced."""
    return [tensor._indices(), tensor._values()]


def tree_is_leaf(value: Any) -> bool:
    return _pytree._get_node_type(value) not in _pytree.SUPPORTED_NODES


def inner_tensors(tensor: Tensor) -> tuple[Tensor, ...]:
    """The ordinary tensors with the values of a sparse tensor or a subclass, such as DTensor."""
    if hasattr(tensor, "__tensor_flatten__"):
        parts = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
        return tuple(part for part in parts if isinstance(part, Tensor))
    if tensor.layout != torch.strided:
        return (
            () if tensor.is_mkldnn else ((tensor._values if tensor.is_sparse else tensor.values)(),)
        )
    kind: Any = type(tensor)
    if (
        kind in (Tensor, torch.nn.Parameter)
        or kind.__torch_dispatch__ is not Tensor.__torch_dispatch__
    ):
        return ()
    with torch._C.DisableTorchFunctionSubclass():
        return (tensor.detach().as_subclass(Tensor),)


def compilations() -> collections.Counter[object]:
    """How often torch.compile has compiled each function so far."""
    frames = sys.modules.get("torch._dynamo.convert_frame")
    return collections.Counter(getattr(frames, "FRAME_COMPILE_COUNTER", ()))


def pending_collectives() -> int:
    """How many functional collectives nobody has waited for yet."""
    count = getattr(getattr(torch._C, "_distributed_c10d", None), "_get_work_registry_size", int)
    return int(count())


def wait_for_collectives(tensor: Tensor) -> None:
    for part in inner_tensors(tensor):
        wait_for_collectives(part)
    if type(tensor) is Tensor:
        torch.ops._c10d_functional.wait_tensor(tensor)


def profiler_is_running() -> bool:
    return bool(torch._C._autograd._profiler_enabled())


def profiled_events(profile: Any) -> Iterator[ProfiledEvent]:
    """From the raw events, which are far quicker to get than the public, parsed ones."""
    for raw in profile.kineto_results.events() if profile.kineto_results else ():
        span, on_host = (raw.start_ns(), raw.duration_ns()), raw.device_type().name == "CPU"
        yield ProfiledEvent(raw.name(), *span, raw.start_thread_id(), raw.nbytes(), on_host)


def spin_kernel(device_module: Any) -> Any:
    """The function that keeps the device busy for a number of cycles, or None."""
    return getattr(device_module, "_sleep", None)


def end_allocating_to_pool(device: torch.device, pool: Any) -> None:
    getattr(torch._C, f"_{device.type}_endAllocateToPool")(device.index or 0, pool)
