"""Context managers for the global state that measuring changes. Each restores it."""

import contextlib
from collections.abc import Iterator

import torch


@contextlib.contextmanager
def threads_set(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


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
