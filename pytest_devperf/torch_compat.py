"""Every use of torch's private parts. A new release may break these."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_map_only, tree_unflatten

__all__ = ["tree_flatten", "tree_leaves", "tree_map", "tree_map_only", "tree_unflatten"]

int_mm = torch._int_mm


def version_of(tensor: Tensor) -> int:
    """autograd's count of the writes to a tensor. Inference tensors have none."""
    return 0 if tensor.is_inference() else int(tensor._version)


def sparse_parts(tensor: Tensor) -> list[Tensor]:
    """A COO tensor's indices and values, also where it isn't coalesced."""
    return [tensor._indices(), tensor._values()]


def profiler_is_running() -> bool:
    return bool(torch._C._autograd._profiler_enabled())


def profiled_events(profile: Any) -> list[Any]:
    """The raw events, which are far quicker to get than the public, parsed ones."""
    return list(profile.kineto_results.events()) if profile.kineto_results else []


def spin_kernel(device_module: Any) -> Any:
    """The function that keeps the device busy for a number of cycles, or None."""
    return getattr(device_module, "_sleep", None)


def end_allocating_to_pool(device: torch.device, pool: Any) -> None:
    getattr(torch._C, f"_{device.type}_endAllocateToPool")(device.index or 0, pool)
