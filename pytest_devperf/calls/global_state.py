"""Context managers for the global state that measuring changes. Each restores it."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch


@contextlib.contextmanager
def threads_set(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextlib.contextmanager
def settings_restored() -> Iterator[None]:
    """On exit, those of torch's settings that choose kernels and dtypes are as they were."""
    with contextlib.ExitStack() as stack:
        for read, write in _settings():
            with contextlib.suppress(
                RuntimeError
            ):  # torch has two forms of some, and refuses a mix
                stack.callback(_put_back, read, write, read())
        yield


def _settings() -> Iterator[tuple[Callable[[], Any], Callable[[Any], object]]]:
    yield torch.get_default_dtype, torch.set_default_dtype
    yield torch.get_default_device, torch.set_default_device
    yield torch.is_grad_enabled, torch.set_grad_enabled
    yield torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms
    yield torch.is_anomaly_enabled, torch.set_anomaly_enabled
    yield torch.get_float32_matmul_precision, torch.set_float32_matmul_precision
    cuda = torch.backends.cuda
    for kernel in ("flash", "mem_efficient", "math", "cudnn"):
        yield getattr(cuda, f"{kernel}_sdp_enabled"), getattr(cuda, f"enable_{kernel}_sdp")
    cudnn = torch.backends.cudnn
    for name in ("enabled", "benchmark", "deterministic", "allow_tf32"):
        yield functools.partial(getattr, cudnn, name), functools.partial(setattr, cudnn, name)


def _put_back(read: Callable[[], Any], write: Callable[[Any], object], value: Any) -> None:
    with contextlib.suppress(RuntimeError):
        if read() != value:
            # A default device of "cpu" would slow every later call, and None doesn't.
            write(None if value == torch.device("cpu") else value)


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
