"""Refusing a call that does none of its work on a device, since its metrics would mean nothing."""

import contextlib
from collections.abc import Iterable, Iterator

from torch import Tensor

from ..compat import triton_internals
from ..compat.torch_internals import is_fake, is_faking
from ..errors import CaseError


def require_real_tensors(used: Iterable[Tensor], reached: list[Tensor]) -> None:
    """`used` are its inputs and results. A model may have a placeholder among what it reaches."""
    unreal = [tensor for tensor in used if _has_no_data(tensor)]
    if reached and all(map(_has_no_data, reached)):
        unreal += reached
    if unreal or is_faking():
        kind = "meta" if unreal and not is_fake(unreal[0]) else "fake"
        raise CaseError(
            f"it works on {kind} tensors, which hold no data, so nothing real would be measured. "
            "Make them on device_context.device"
        )


def _has_no_data(tensor: Tensor) -> bool:
    return tensor.is_meta or is_fake(tensor)


@contextlib.contextmanager
def refusing_interpreters() -> Iterator[None]:
    with triton_internals.noting_interpreted() as kernels:
        yield
    if kernels:
        raise CaseError(
            f"Triton's interpreter runs {kernels[0]}, so the kernel itself would not be measured. "
            "Unset TRITON_INTERPRET, and run it on a GPU"
        )
