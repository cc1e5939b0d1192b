"""Whether a kernel's effects are those of its reference."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from ...errors import CaseError, WrongOutput
from ...ops.comparison import TOLERANCES, compare, widened
from ...records.dtypes import respelt
from .effects import Effects
from .writes import Key, Written

ANY_DTYPE = ""


class WrongValues(WrongOutput):
    """The kinds and shapes agree, so a wider tolerance might let it pass."""


@dataclass(frozen=True)
class Tolerances:
    """What the test has given, by dtype. By default an element may be off by a few roundings."""

    relative: dict[str, float] = field(default_factory=dict)
    absolute: dict[str, float] = field(default_factory=dict)

    def of(self, dtype: str) -> tuple[float, float | None]:
        usual = self.relative.get(ANY_DTYPE, TOLERANCES.get(dtype, 0))
        absolute = self.absolute.get(dtype, self.absolute.get(ANY_DTYPE))
        return self.relative.get(dtype, usual), absolute


def require_values(actual: Effects, expected: Effects, tolerances: Tolerances) -> None:
    """The results must agree, and whatever either call writes where both can reach it."""
    _require_all("output", actual.results, expected.results, tolerances, actual)
    for place, written in _shared_writes(actual, expected).items():
        own = actual.writes[place].after if place in actual.writes else written.before
        theirs = expected.writes[place].after if place in expected.writes else written.before
        _require_all(f"output in {written.name}", own, theirs, tolerances, actual)


def require_something(actual: Effects, expected: Effects) -> None:
    has_result = any(value is not None for value in (*actual.results, *expected.results))
    has_gradient = any(gradient is not None for gradient in expected.gradients.values())
    if not (has_result or has_gradient or _shared_writes(actual, expected)):
        raise CaseError(
            "there is nothing to compare with its reference: neither returns a value, or writes to "
            "an argument or to a tensor that both can reach. Return the result from both"
        )


def _shared_writes(one: Effects, other: Effects) -> dict[Key, Written]:
    """A reference may use autograd where the kernel doesn't, so both must leave a gradient."""
    reached = one.reached & other.reached
    by_both = one.writes.keys() & other.writes.keys()
    return {
        place: written
        for place, written in (one.writes | other.writes).items()
        if place[0] in reached and (place in by_both or not written.is_gradient)
    }


def _require_all(
    what: str, actual: list[Any], expected: list[Any], tolerances: Tolerances, effects: Effects
) -> None:
    if len(actual) != len(expected):
        counts = f"{len(actual)} results, and the reference has {len(expected)}"
        raise WrongOutput(f"wrong {what}: {counts}")
    for number, (own, theirs) in enumerate(zip(actual, expected, strict=True), 1):
        name = f"{what} {number}" if len(actual) > 1 else what
        _require_same(name, own, theirs, tolerances, _coarsest(effects, own))


def require_gradients(actual: Effects, expected: Effects, tolerances: Tolerances) -> None:
    """Of the tensors that both have. The reference may have computed them in a wider dtype."""
    for name in reversed([name for name in expected.gradients if name in actual.gradients]):
        own = actual.gradients[name]
        theirs = expected.gradients[name]
        what = f"gradient of {name.partition(' #')[0]}"
        if theirs is None or (own is None and not theirs.to_dense().any()):
            continue
        if own is None:
            raise WrongOutput(f"no {what}, and the reference gives it one")
        _require_same(what, own, theirs, tolerances, _coarsest(actual, own), any_dtype=True)


def _coarsest(effects: Effects, value: Any) -> str:
    """A wide result is no more exact than the narrowest floats that it was computed from."""
    if isinstance(value, Tensor) and not _is_inexact(value.dtype):
        return respelt(value.dtype)
    results = [each.dtype for each in (value, *effects.results) if isinstance(each, Tensor)]
    floats = [dtype.to_real() for dtype in (*results, *effects.dtypes) if _is_inexact(dtype)]
    names = map(respelt, floats or [torch.float64])
    return max(names, key=lambda name: TOLERANCES.get(name, 0))


def _is_inexact(dtype: torch.dtype) -> bool:
    return dtype.is_floating_point or dtype.is_complex


def _require_same(
    what: str, actual: Any, expected: Any, given: Tolerances, dtype: str, any_dtype: bool = False
) -> None:
    if isinstance(actual, Tensor) != isinstance(expected, Tensor):
        kinds = type(actual).__name__, type(expected).__name__
        raise WrongOutput(f"wrong {what}: a {kinds[0]}, expected a {kinds[1]}")
    if isinstance(expected, float) and isinstance(actual, float) and actual != expected:
        actual = torch.tensor(actual)
        expected = torch.tensor(expected)
        dtype = "float32" if dtype == "float64" else dtype
    if not isinstance(expected, Tensor):
        if actual != expected:
            raise WrongOutput(f"wrong {what}: {actual!r:.40}, expected {expected!r:.40}")
        return
    if actual.shape != expected.shape or not (any_dtype or actual.dtype == expected.dtype):
        got, want = (f"{t.dtype} {list(t.shape)}" for t in (actual, expected))
        raise WrongOutput(f"wrong {what}: {got}, expected {want}")
    actual = _real(actual).to(expected.device)
    expected = widened(_real(expected))
    try:
        compare(actual, expected, *given.of(dtype), what=what)
    except WrongOutput as error:
        raise WrongValues(error) from None


def _real(tensor: Tensor) -> Tensor:
    dense = tensor.to_dense()
    return torch.view_as_real(dense.resolve_conj()) if dense.is_complex() else dense
