"""Launches of Triton's kernels, which torch's dispatcher doesn't see."""

import contextlib
import functools
import sys
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol
from unittest import mock

from torch import Tensor

from ..records.kernels import Kernel
from ..records.trace import TritonWork
from .machine_code import describe


class Build(Protocol):
    """One kernel in one configuration. It may still have to be compiled."""

    def start(self) -> None:
        """Have it compiled beside others."""

    @property
    def kernel(self) -> Kernel: ...


class TritonLaunch(NamedTuple):
    name: str
    tensors: list[Tensor]
    builds: Mapping[str, Build]  # by configuration, with an autotuner's winner first
    work: TritonWork | None = None  # only a virtual GPU counts it
    uncounted: tuple[str, str] | None = None  # the line that kept it from that, and why
    tuning: Hashable = None  # the key by which an autotuner keeps its winner
    seconds: float = 0  # that counting it has taken
    is_inductors: bool = False  # which has a quicker launcher of its own


def tensors_passed(arguments: Iterable[Any]) -> list[Tensor]:
    """Also those in tuples, in descriptors, and in what `triton.reinterpret` returns."""
    tensors = []
    for argument in arguments:
        inner = argument if isinstance(argument, Tensor) else getattr(argument, "base", None)
        if isinstance(inner, Tensor):
            tensors.append(inner)
        elif isinstance(argument, tuple):
            tensors += tensors_passed(argument)
    return tensors


class _Loaded:
    """A kernel that a real GPU has run."""

    def __init__(self, compiled: Any) -> None:
        self._compiled = compiled

    def start(self) -> None:
        """It is compiled already."""

    @functools.cached_property
    def kernel(self) -> Kernel:
        return describe(self._compiled)


_loaded = functools.cache(_Loaded)


@contextlib.contextmanager
def watching_real_launches(launched: Callable[[TritonLaunch], None]) -> Iterator[None]:
    jit_function = getattr(sys.modules.get("triton.runtime.jit"), "JITFunction", None)
    if jit_function is None:
        yield
        return
    original = jit_function.run

    def run(self: Any, *args: Any, **kwargs: Any) -> Any:
        compiled = original(self, *args, **kwargs)
        if compiled is not None and not kwargs.get("warmup"):
            tensors = tensors_passed([*args, *kwargs.values()])
            launched(TritonLaunch(self.fn.__name__, tensors, {"": _loaded(compiled)}))
        return compiled

    with mock.patch.object(jit_function, "run", run):
        yield
