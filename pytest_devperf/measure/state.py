"""Context managers for the global state that measuring changes. Each restores it."""

import contextlib
import random
from collections.abc import Iterator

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


@contextlib.contextmanager
def randomness_kept(device: Device) -> Iterator[None]:
    """Restore the generators, so the test's random numbers don't depend on the sampling."""
    python, numpy = random.getstate(), np.random.get_state()
    has_generator = hasattr(torch.get_device_module(device.device), "get_rng_state")
    accelerators = [device.device] if has_generator else []
    kind = device.device.type if accelerators else "cuda"  # torch wants some accelerator's name
    try:
        with torch.random.fork_rng(accelerators, device_type=kind):
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


@contextlib.contextmanager
def tf32_allowed(allowed: bool) -> Iterator[None]:
    matmul = torch.backends.cuda.matmul
    # torch refuses to mix its two settings, so use the one that is in use.
    try:
        setting, before, value = "allow_tf32", matmul.allow_tf32, allowed
    except RuntimeError:
        setting, before = "fp32_precision", matmul.fp32_precision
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
