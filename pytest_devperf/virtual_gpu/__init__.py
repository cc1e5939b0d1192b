"""A GPU that isn't there: `cuda` tensors of any size, in memory that is never touched.

    from pytest_devperf import virtual_gpu

    virtual_gpu.install("h100")
    x = torch.randn(1 << 33, device="cuda")

The rest of the package uses only the names here. docs/targets.md says what a user sees.
"""

import os
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from ..errors import InputError, unknown
from ..records.targets import TARGETS, Target
from . import compiling, model, native, values
from .imports import when_imported
from .listening import Listener, listening
from .model import target
from .native import allocated, logged, set_logging

__all__ = [
    "FOLDER",
    "Listener",
    "allocated",
    "current_stream_id",
    "install",
    "is_blank",
    "is_installed",
    "join",
    "limit_compiling",
    "listening",
    "logged",
    "refresh",
    "set_logging",
    "target",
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
    model.choose(TARGETS[target] if isinstance(target, str) else target)
    from . import cuda_module, graphs, inductor, ranks, registry, triton_driver

    registry.register_all()
    cuda_module.adapt_torch()
    for module in (torch.cuda, torch.cuda.graphs):
        vars(module)["CUDAGraph"] = graphs.VirtualGraph
    inductor.adapt_inductor()
    when_imported("triton", triton_driver.adapt_triton)
    if torch.distributed.is_available():
        ranks.adapt_distributed()
    refresh()


def refresh() -> None:
    """Take over the extensions that have been loaded since."""
    from . import registry

    registry.replace_native_kernels()
    # The backward pass then runs where its Python calls and lines can be followed.
    torch.autograd.set_multithreading_enabled(False)


def current_stream_id() -> int:
    return int(torch._C._accelerator_getStream(0).stream_id)


def limit_compiling(seconds: float) -> None:
    compiling.time_limit = seconds


def join(size: int) -> None:
    """Become rank 0 of a default process group of this size."""
    from . import ranks

    ranks.join(size)


def is_blank(tensor: Tensor) -> bool:
    """Whether it is on the virtual GPU, and too large to hold values."""
    return is_installed() and values.is_blank(tensor)
