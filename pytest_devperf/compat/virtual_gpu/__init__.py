"""A GPU that isn't there: `cuda` tensors of any size, in memory that is never touched.

The rest of the plugin uses only the names here. docs/targets.md says what a user sees.
"""

from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from ...records.targets import Target
from . import compiling, model, native, values
from .imports import when_imported
from .listening import Listener, listening
from .model import target
from .native import allocated, logged, set_logging
from .values import capturing

__all__ = [
    "FOLDER",
    "Listener",
    "allocated",
    "capturing",
    "install",
    "is_blank",
    "is_installed",
    "join",
    "limit_compiling",
    "listening",
    "logged",
    "provide_graphs",
    "refresh",
    "set_logging",
    "target",
]

FOLDER = str(Path(__file__).parent)
is_installed = native.is_loaded


def install(lookup: Callable[[], Target], progress: Callable[[str], None]) -> None:
    """From now on `cuda` is the virtual GPU. That can't be undone."""
    native.load(progress)
    model.choose(lookup)
    from . import cuda_module, inductor, ranks, registry, triton_driver

    registry.register_all()
    cuda_module.adapt_torch()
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


def provide_graphs(kind: type) -> None:
    """What stands in for `torch.cuda.CUDAGraph`."""
    for module in (torch.cuda, torch.cuda.graphs):
        vars(module)["CUDAGraph"] = kind


def limit_compiling(seconds: float) -> None:
    compiling.time_limit = seconds


def join(size: int) -> None:
    """Become rank 0 of a default process group of this size."""
    from . import ranks

    ranks.join(size)


def is_blank(tensor: Tensor) -> bool:
    """Whether it is on the virtual GPU, and too large to hold values."""
    return is_installed() and values.is_blank(tensor)
