"""A GPU that isn't there: `cuda` tensors of any size, in memory that is never touched.

    from pytest_devperf import virtual_gpu

    virtual_gpu.install("h100")
    x = torch.randn(1 << 33, device="cuda")

The rest of the package uses only the names here. docs/targets.md says what a user sees.
"""

import contextlib
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError, unknown
from ..records.targets import TARGETS, Target
from . import block_masks, checkpoints, native, pipelines, values
from .graphs import work_of
from .imports import when_imported
from .listening import Awaited, Captured, Listener, Order, Recorded, listening
from .memory import (
    UNLIMITED,
    allow_beyond_capacity,
    capacity_restored,
    empty_cache,
    failures,
    held,
    idle_in_graphs,
    logged,
    most_reserved,
    reserved_for,
    reset_peaks,
    set_logging,
)
from .model import choose, target, time_model
from .triton_kernels import compiling
from .values import is_capturing, writes_to

__all__ = [
    "FOLDER",
    "UNLIMITED",
    "Awaited",
    "Captured",
    "Listener",
    "Order",
    "Recorded",
    "allow_beyond_capacity",
    "assumed_ranks",
    "capacity_restored",
    "choose",
    "current_stream_id",
    "empty_cache",
    "failures",
    "forget_neighbours",
    "has_neighbours",
    "held",
    "idle_in_graphs",
    "install",
    "is_blank",
    "is_capturing",
    "is_installed",
    "join",
    "limit_compiling",
    "listening",
    "logged",
    "most_reserved",
    "ranks_of",
    "refresh",
    "reserved_for",
    "reset_peaks",
    "set_logging",
    "target",
    "time_model",
    "values_of",
    "work_of",
    "writes_to",
]

FOLDER = str(Path(__file__).parent)
is_installed = native.is_loaded


def _say(message: str) -> None:
    print(f"devperf: {message}", file=sys.stderr, flush=True)


def install(
    target: str | Target | Callable[[], Target], progress: Callable[[str], None] = _say
) -> None:
    """From now on `cuda` is the virtual GPU. That can't be undone.

    The target is a name, a `Target`, or a function that gives one when it is first needed.
    """
    if isinstance(target, str) and target not in TARGETS:
        raise unknown("target", target, TARGETS)
    if is_installed() or torch.cuda.is_initialized():
        raise InputError(
            "this process has a GPU in use already, and a target needs its own. Install it once, "
            "before anything uses the GPU. Start pytest as a program, without a plugin that does"
        )
    # Whatever gets past the virtual GPU to a driver then finds no device.
    os.environ.update(CUDA_VISIBLE_DEVICES="", HIP_VISIBLE_DEVICES="")
    native.load(progress)
    choose(TARGETS[target] if isinstance(target, str) else target)
    from . import cuda_module, extensions, graphs, ranks, registry
    from .triton_kernels import driver, inductor

    registry.register_all()
    cuda_module.adapt_torch()
    for module in (torch.cuda, torch.cuda.graphs):
        vars(module)["CUDAGraph"] = graphs.VirtualGraph
    registry.guard_new_kernels()
    extensions.guard_native_code()
    inductor.adapt_inductor()
    checkpoints.adapt_checkpoints()
    when_imported("triton", driver.adapt_triton)
    when_imported("torch.nn.attention.flex_attention", block_masks.adapt_block_masks)
    if torch.distributed.is_available():
        ranks.adapt_distributed()
        pipelines.adapt_pipelines()
    refresh()


def refresh() -> None:
    """Take over the extensions that have been loaded since."""
    from . import registry

    registry.replace_native_kernels()
    # The backward pass then runs where its Python calls and lines can be followed.
    torch.autograd.set_multithreading_enabled(False)


def current_stream_id() -> int:
    return native.call("current_stream")


def limit_compiling(seconds: float) -> None:
    compiling.time_limit = seconds


def join(size: int, rank: int = 0) -> None:
    """Become one rank of a default process group of this size."""
    from . import ranks

    ranks.join(size, rank)


def has_neighbours() -> bool:
    """Whether a rank has sent or received point to point, since that was last forgotten."""
    return pipelines.neighbours.have_been_met


def forget_neighbours() -> None:
    pipelines.neighbours.forget()


def ranks_of(arguments: Mapping[str, Any]) -> tuple[int, ...]:
    """Those that take part in a collective, given its operator's arguments."""
    from . import ranks

    return ranks.ranks_of(arguments)


def values_of(tensor: Tensor) -> Tensor | None:
    """On the host, without a wait. None unless the virtual GPU knows them."""
    return values.known_values(tensor) if is_installed() else None


def is_blank(tensor: Tensor) -> bool:
    """Whether it is on the virtual GPU, and too large to hold values."""
    return is_installed() and values.is_blank(tensor)


def assumed_ranks() -> contextlib.AbstractContextManager[None]:
    """Inside, a fake group's collectives work on the host's tensors. It needs no `install`."""
    from . import ranks

    return ranks.assumed_ranks()
