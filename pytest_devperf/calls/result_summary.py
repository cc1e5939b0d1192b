"""A small summary of what a call returned, to tell whether another call returned the same."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..compat.torch_internals import inner_tensors, tree_leaves
from .tensors import is_plain

_MOST_LEAVES = 64  # a sample of a result tells as much, and is quick
_MOST_ELEMENTS = 4096  # likewise, for one tensor
_ROUNDING = 1e-2  # kernels that add in no fixed order differ by less
EXACT = 1e-5  # tells one position in a sequence from the next


class _Part(NamedTuple):
    kind: str  # a type, with a tensor's shape
    size: float = 0.0  # a number, a length, or a tensor's mean magnitude
    is_array: bool = False


class ResultSummary(NamedTuple):
    """The kind and size of each value in a result."""

    count: int  # type: ignore[assignment]
    parts: tuple[_Part, ...]

    @staticmethod
    def of(value: Any) -> "ResultSummary":
        leaves = tree_leaves(value)
        return ResultSummary(len(leaves), tuple(map(_part, leaves[:_MOST_LEAVES])))

    def difference(
        self, first: "ResultSummary", coarse: bool = False, tolerance: float = _ROUNDING
    ) -> str:
        """Empty if there is none. With `coarse`, arrays differ only if ours is all zeros."""
        if self.count != first.count:
            return f"{self.count} values, where the first call returned {first.count}"
        for new, old in zip(self.parts, first.parts, strict=True):
            close = math.isclose(new.size, old.size, rel_tol=tolerance, abs_tol=1e-12)
            if new.kind != old.kind:
                return f"{new.kind}, where the first call returned {old.kind}"
            if not (close or (coarse and new.is_array and new.size)):
                what = "a mean magnitude of " if new.is_array else ""
                return f"{what}{new.size:.4g}, where the first call returned {old.size:.4g}"
        return ""


def _part(value: Any) -> _Part:
    if isinstance(value, Tensor):
        plain = value if is_plain(value) else next(filter(is_plain, inner_tensors(value)), None)
        return _Part("a tensor") if plain is None else _tensor_part(plain.detach())
    if type(value) in (int, float, bool) and abs(value) < 1e300:
        return _Part("a number", float(value))
    length = len(value) if type(value) in (str, bytes, set, frozenset) else 0
    return _Part("None" if value is None else f"a {type(value).__name__}", length)


def _tensor_part(tensor: Tensor) -> _Part:
    kind = f"a tensor of shape {list(tensor.shape)}"
    count = tensor.numel()
    while tensor.numel() > _MOST_ELEMENTS:  # thin the longest dimension out, which copies nothing
        tensor = tensor.movedim(tensor.shape.index(max(tensor.shape)), 0)[::3]
    try:
        sample = tensor.cpu().to(torch.complex128 if tensor.is_complex() else torch.float64)
    except (RuntimeError, TypeError):  # a packed dtype
        return _Part(kind)
    return _Part(kind, sample.abs().nan_to_num(0, 0, 0).mean().item(), count > 1)
