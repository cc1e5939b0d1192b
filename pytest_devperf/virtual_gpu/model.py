"""Which GPU the virtual one stands for."""

import functools
from collections.abc import Callable

import torch

from ..prediction.constants import Model
from ..records.targets import Target
from . import native

_lookups: list[Callable[[], Target]] = []


def choose(chosen: Target | Callable[[], Target]) -> None:
    """A function is called when the target is first needed, since a conftest may define that."""
    target.cache_clear()
    time_model.cache_clear()
    if isinstance(chosen, Target):
        _lookups.append(lambda: chosen)
        target()
    else:
        _lookups.append(chosen)


@functools.cache
def target() -> Target:
    chosen = _lookups[-1]()
    # Libraries tell the vendor by these. An extension checks that it was built for the same CUDA.
    torch.version.cuda = None if chosen.amd_architecture else torch.version.cuda or "12.8"
    torch.version.hip = "6.4.0" if chosen.amd_architecture else None
    native.call("set_capacity", chosen.usable_bytes)
    return chosen


@functools.cache
def time_model() -> Model:
    return Model(target())
