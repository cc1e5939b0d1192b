"""Whether a kernel's effects are those of its reference."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ..errors import WrongOutput
from ..ops.checks import TOLERANCES, compare, widened
from ..records.dtypes import respelt
from .effects import Effects

ANY_DTYPE = ""


@dataclass(frozen=True)
class Tolerances:
    """What the test has given, by dtype. By default an element may be off by a few roundings."""

    relative: dict[str, float] = field(default_factory=dict)
    absolute: dict[str, float] = field(default_factory=dict)

    def of(self, dtype: str) -> tuple[float, float | None]:
        usual = self.relative.get(ANY_DTYPE, TOLERANCES.get(dtype, 0))
        return self.relative.get(dtype, usual), self.absolute.get(
            dtype, self.absolute.get(ANY_DTYPE)
        )


def require_values(
    actual: Effects, expected: Effects, tolerances: Tolerances, arguments: Iterable[str]
) -> None:
    """The results must agree, and afterwards these arguments."""
    if len(actual.results) != len(expected.results):
        counts = len(actual.results), len(expected.results)
        raise WrongOutput(f"wrong output: {counts[0]} results, and the reference has {counts[1]}")
    for number, pair in enumerate(zip(actual.results, expected.results, strict=True), 1):
        what = "output" + f" {number}" * (len(actual.results) > 1)
        _require_same(what, *pair, tolerances, _coarsest(actual, pair[0]))
    for name in sorted(arguments):
        own, theirs = actual.arguments[name], expected.arguments[name]
        _require_same(f"output in {name}", own, theirs, tolerances, _coarsest(actual, own))


def require_gradients(actual: Effects, expected: Effects, tolerances: Tolerances) -> None:
    """Of the tensors that both have. The reference may have computed them in a wider dtype."""
    for name in reversed([name for name in expected.gradients if name in actual.gradients]):
        own, theirs = actual.gradients[name], expected.gradients[name]
        what = f"gradient of {name.partition(' #')[0]}"
        if theirs is None or (own is None and not theirs.to_dense().any()):
            continue
        if own is None:
            raise WrongOutput(f"no {what}, and the reference gives it one")
        _require_same(what, own, theirs, tolerances, _coarsest(actual, own), any_dtype=True)


def _coarsest(effects: Effects, value: Any) -> str:
    """A wide result is no more exact than the narrowest floats that it was computed from."""
    tensors = [
        t for t in (value, *effects.arguments.values(), *effects.results) if torch.is_tensor(t)
    ]
    floats = [tensor.dtype.to_real() for tensor in tensors if _is_inexact(tensor)]
    if torch.is_tensor(value) and not _is_inexact(value):
        return respelt(value.dtype)
    names = map(respelt, floats or [torch.float64])
    return max(names, key=lambda name: TOLERANCES.get(name, 0))


def _is_inexact(tensor: Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _require_same(
    what: str, actual: Any, expected: Any, given: Tolerances, dtype: str, any_dtype: bool = False
) -> None:
    if isinstance(actual, Tensor) != isinstance(expected, Tensor):
        kinds = type(actual).__name__, type(expected).__name__
        raise WrongOutput(f"wrong {what}: a {kinds[0]}, expected a {kinds[1]}")
    if isinstance(expected, float) and isinstance(actual, float):
        actual, expected = torch.tensor(actual), torch.tensor(expected)
        dtype = "float32" if dtype == "float64" else dtype
    if not isinstance(expected, Tensor):
        if actual != expected:
            raise WrongOutput(f"wrong {what}: {actual!r:.40}, expected {expected!r:.40}")
        return
    if actual.shape != expected.shape or not (any_dtype or actual.dtype == expected.dtype):
        got, want = (f"{t.dtype} {list(t.shape)}" for t in (actual, expected))
        raise WrongOutput(f"wrong {what}: {got}, expected {want}")
    actual, expected = _real(actual).to(expected.device), widened(_real(expected))
    compare(actual, expected, *given.of(dtype), what=what)


def _real(tensor: Tensor) -> Tensor:
    dense = tensor.to_dense()
    return torch.view_as_real(dense.resolve_conj()) if dense.is_complex() else dense
