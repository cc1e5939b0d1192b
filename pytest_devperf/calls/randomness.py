"""The random generators that a call may draw from: saving, comparing and seeding them."""

import contextlib
import pickle
import random
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from ..devices.protocol import Device


class _Generator(NamedTuple):
    read: Callable[[], Any]
    write: Callable[[Any], object]
    seed: Callable[[int], object]
    kind: str = "host"  # or "tensors", for one that fills them


class Randomness:
    """The state of the global random generators and of these others, at the time it is made."""

    def __init__(self, device: Device, others: Iterable[Any] = ()) -> None:
        self._device = device
        self._others = list(others)
        sources = random, np.random, torch.default_generator, *self._others
        self._generators = list(map(_generator, sources))
        module = torch.get_device_module(device.device)
        if hasattr(module, "get_rng_state"):
            read = partial(module.get_rng_state, device.device)
            write = partial(module.set_rng_state, device=device.device)
            self._generators.append(_Generator(read, write, module.manual_seed, "tensors"))
        self._states = [generator.read() for generator in self._generators]

    def restore(self) -> None:
        for generator, state in zip(self._generators, self._states, strict=True):
            generator.write(state)

    def moved(self) -> set[str]:
        """The kinds of the generators that have been drawn from since."""
        pairs = zip(self._generators, self._states, strict=True)
        return {each.kind for each, state in pairs if _bits(each.read()) != _bits(state)}

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """Restore it on exit, so that the test's random numbers don't depend on the sampling."""
        try:
            yield
        finally:
            self.restore()

    @contextlib.contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        with Randomness(self._device, self._others).kept():
            for generator in self._generators:
                generator.seed(seed)
            yield


def _generator(source: Any) -> _Generator:
    if isinstance(source, np.random.Generator):
        bits = source.bit_generator
        write = partial(setattr, bits, "state")
        return _Generator(lambda: bits.state, write, lambda seed: write(type(bits)(seed).state))
    if isinstance(source, torch.Generator):
        return _Generator(source.get_state, source.set_state, source.manual_seed, "tensors")
    if hasattr(source, "getstate"):
        return _Generator(source.getstate, source.setstate, source.seed)
    return _Generator(source.get_state, source.set_state, source.seed)


def _bits(state: Any) -> bytes:
    return pickle.dumps(state.numpy() if isinstance(state, torch.Tensor) else state)
