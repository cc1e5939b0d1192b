"""Context managers for the global state that measuring changes. Each restores it."""

import contextlib
import random
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from ..devices.protocol import Device


@contextlib.contextmanager
def threads_set(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class Randomness:
    """The state of the global random generators and of these others, at the time it is made."""

    def __init__(self, device: Device, others: Iterable[Any] = ()) -> None:
        module = torch.get_device_module(device.device)
        index = device.device
        self._setters: list[Callable[[], object]] = [
            _saved(generator) for generator in (random, np.random, torch.default_generator, *others)
        ]
        if hasattr(module, "get_rng_state"):
            self._setters.append(partial(module.set_rng_state, module.get_rng_state(index), index))

    def restore(self) -> None:
        for setter in self._setters:
            setter()

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """Restore it on exit, so that the test's random numbers don't depend on the sampling."""
        try:
            yield
        finally:
            self.restore()


def _saved(generator: Any) -> Callable[[], object]:
    if isinstance(generator, np.random.Generator):
        return partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)
    if hasattr(generator, "getstate"):
        return partial(generator.setstate, generator.getstate())
    return partial(generator.set_state, generator.get_state())


def is_tf32_allowed() -> bool:
    try:
        return bool(torch.backends.cuda.matmul.allow_tf32)
    except RuntimeError:  # the test uses torch's newer setting
        return bool(torch.backends.cuda.matmul.fp32_precision == "tf32")


@contextlib.contextmanager
def tf32_allowed(allowed: bool) -> Iterator[None]:
    matmul = torch.backends.cuda.matmul
    # torch refuses to mix its two settings, so use the one that is in use.
    try:
        setting = "allow_tf32"
        before = matmul.allow_tf32
        value = allowed
    except RuntimeError:
        setting = "fp32_precision"
        before = matmul.fp32_precision
        value = "tf32" if allowed else "ieee"  # type: ignore[assignment]
    if before == value:
        yield
        return
    precision = torch.get_float32_matmul_precision() if setting == "allow_tf32" else None
    setattr(matmul, setting, value)
    try:
        yield
    finally:
        setattr(matmul, setting, before)
        if precision and precision != torch.get_float32_matmul_precision():
            torch.set_float32_matmul_precision(precision)
