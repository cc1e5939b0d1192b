"""Predicting which operators would wait on a GPU, for devices that don't report their waits."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ..calls.frames import is_users
from ..calls.tensors import tensors_in
from ..compat import torch_internals
from ..compat.torch_waits import waits_of
from ..devices.protocol import Device

_READERS = "tolist", "numpy", "cpu", "to"  # on a CPU these run no operator
_SYNCHRONIZING = torch.accelerator, torch.cuda, torch.cuda.Event, torch.cpu, torch.xpu, torch.mps
_WAITABLE = torch.Stream, torch.Event
_FACTORIES = (torch, "tensor"), (torch, "as_tensor"), (Tensor, "new_tensor")


def _wrapped(owner: Any, name: str, wrapper: Callable[..., Any]) -> AbstractContextManager[Any]:
    """`wrapper` gets the original, and then the arguments."""
    original = getattr(owner, name)
    return mock.patch.object(owner, name, lambda *args, **kw: wrapper(original, *args, **kw))


@contextlib.contextmanager
def explicit_waits(wait: Callable[[str], None]) -> Iterator[None]:
    """Notes each wait for a whole device or an event. torch's debug mode leaves those out."""

    def noted(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        wait("synchronize")
        return original(*args, **kwargs)

    with contextlib.ExitStack() as stack:
        for owner in _SYNCHRONIZING:
            stack.enter_context(
                _wrapped(owner, "synchronize", torch_internals.never_compile(noted))
            )
        yield


class WaitModel:
    """On a CPU, a tensor counts as the device's unless the call has put it on the host."""

    def __init__(self, device: Device, wait: Callable[[str], None]) -> None:
        """`wait` gets the name of each operator that waits."""
        self.wait = wait
        self._is_cpu = device.device.type == "cpu"
        self._is_virtual = device.is_virtual  # which reports its copies and explicit waits itself
        self._is_muted = False
        self._on_host: Any = WeakIdKeyDictionary()

    @contextlib.contextmanager
    def patched(self) -> Iterator[None]:
        """Watch the functions that wait on a GPU, and run no operator on a CPU."""
        if self._is_virtual:
            yield
            return
        with contextlib.ExitStack() as stack:
            stack.enter_context(explicit_waits(self.wait))
            for name in _READERS:
                stack.enter_context(_wrapped(Tensor, name, functools.partial(self.read, name)))
            for owner, name in _FACTORIES:
                stack.enter_context(_wrapped(owner, name, functools.partial(self.create, name)))
            stack.enter_context(_wrapped(torch.nn.functional, "one_hot", self.one_hot))
            yield

    def note_builtin(self, builtin: Any, is_compiled: bool) -> None:
        """Where nothing can be patched, a method's name must tell."""
        name = builtin.__name__
        is_method = name == "synchronize" and isinstance(builtin.__self__, _WAITABLE)
        if is_method or name == "_accelerator_synchronizeDevice":
            self.wait("synchronize")
        elif name in ("tolist", "numpy") and is_compiled and not self._is_virtual:
            owner = builtin.__self__
            if issubclass(type(owner), Tensor) and self._is_on_device(owner):
                self.wait(f"Tensor.{name}")

    def _is_on_device(self, tensor: Tensor) -> bool:
        return tensor not in self._on_host if self._is_cpu else not tensor.is_cpu

    def before(self, name: str, inputs: list[Tensor], args: Any, kwargs: Any) -> None:
        """Note whether this operator waits."""
        count = waits_of(name, args, kwargs)
        if self._is_muted or not count:
            return
        if not any(map(self._is_on_device, inputs)):
            return
        if not (self._is_cpu and _in_torchs_optimizer()):
            for _ in range(count):
                self.wait("aten::item" if name == "_local_scalar_dense" else f"aten::{name}")

    def after(self, inputs: list[Tensor], results: list[Tensor]) -> None:
        """What is made of the host's tensors alone stays on the host."""
        if self._on_host and inputs and not any(map(self._is_on_device, inputs)):
            self._on_host.update((tensor, True) for tensor in results)

    def read(self, name: str, original: Any, tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        result = original(tensor, *args, **kwargs)
        targets = [
            each
            for each in (*args, kwargs.get("device"))
            if isinstance(each, str | torch.device | Tensor)
        ]
        if name == "to" and not targets:
            return result
        # Where the device is the CPU, `to` can't name the host apart from it.
        to_device = name == "to" and (self._is_cpu or not result.is_cpu)
        if to_device != self._is_on_device(tensor):
            if not kwargs.get("non_blocking"):
                self.wait(f"Tensor.{name}")
            if self._is_cpu and isinstance(result, Tensor):
                result = result.view_as(result)
                if to_device:
                    self._on_host.pop(result, None)
                else:
                    self._on_host[result] = 1
        return result

    def create(self, name: str, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        data = args[1:] if name == "new_tensor" else args
        if not tensors_in(data):
            placed = kwargs.get("device") is not None or name == "new_tensor"
            if placed if self._is_cpu else not result.is_cpu:
                self.wait(name if name == "new_tensor" else f"torch.{name}")
            else:
                self._on_host[result] = True
        return result

    def one_hot(self, original: Any, /, input: Tensor, num_classes: int = -1) -> Any:
        """Only the CPU checks the values' range."""
        self._is_muted = True
        try:
            result = original(input, num_classes)
        finally:
            self._is_muted = False
        if num_classes == -1 and self._is_on_device(input):  # finding the largest class does wait
            self.wait("aten::item")
        return result


def _in_torchs_optimizer() -> bool:
    """It reads its step counts, which stay on the host."""
    frame = sys._getframe()
    while frame.f_back and not is_users(frame.f_code.co_filename):
        if str(frame.f_globals.get("__name__")).startswith("torch.optim."):
            return True
        frame = frame.f_back
    return False
