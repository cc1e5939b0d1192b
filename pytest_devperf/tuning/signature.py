"""The key of a tuning result, and the conditions under which it holds."""

from collections.abc import Callable, Mapping
from typing import Any

import torch

from ..compat.torch_internals import tree_leaves
from ..errors import InputError

Candidates = Mapping[str, Callable[..., Any]]

_REGISTERED: dict[str, Callable[[], object]] = {}


def register_validator(key: str, value: Callable[[], object]) -> None:
    """Make tuning results hold only while `value()` stays the same: a kernel library's version."""
    _REGISTERED[key] = value


def current_validators(device_name: str) -> dict[str, str]:
    own = {"PT_VERSION": str(torch.__version__).partition("+")[0], "DEVICE": device_name}
    return own | {key: str(value()) for key, value in _REGISTERED.items()}


def params_signature(*args: Any, **kwargs: Any) -> str:
    """Dtypes, shapes and strides, and the plain values that may choose another code path."""
    named = [f"{name}={_described(value)}" for name, value in sorted(kwargs.items())]
    return " ".join([*map(_described, args), *named]).replace(",", ";")


def _described(value: Any) -> str:
    return "+".join(map(_described_leaf, tree_leaves(value)))


def _described_leaf(value: Any) -> str:
    if isinstance(value, torch.Tensor):
        strides = value.stride() if value.layout == torch.strided else [value.layout]
        sizes = ("x".join(map(str, numbers)) for numbers in (value.shape, strides))
        return f"{str(value.dtype).removeprefix('torch.')}[{'/'.join(sizes)}]"
    if value is None or isinstance(value, int | str | torch.dtype | torch.Size):
        return repr(value)
    return type(value).__name__  # a float's value seldom changes which kernel is best


def operator_signature(candidates: Candidates, given: str | None) -> str:
    """The operator's name in the table. It raises if the candidates are not named callables."""
    if not isinstance(candidates, Mapping) or not candidates:
        raise InputError("there are no candidates; give a dict such as {'reference': fn, ...}")
    for name, candidate in candidates.items():
        if not (isinstance(name, str) and name and callable(candidate)):
            raise InputError(f"candidates map names to callables, got {name!r}: {candidate!r:.60}")
    name, first = next(iter(candidates.items()))
    own = getattr(first, "__qualname__", "<")
    # Lambdas and partials have no name that tells one operator's from another's.
    return given or (f"{own}.{name}" if "<" in own else str(first.__name__))
