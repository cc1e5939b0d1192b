"""Checking each candidate against the first, on buffers of its own."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..devices.protocol import Device
from ..errors import CaseError, WrongOutput, first_line, is_unsupported
from ..measure.call import Call
from ..measure.changes import undone
from ..measure.regions import regions_of
from ..measure.tensors import is_plain, tensors_in
from ..ops.checks import TOLERANCES, compare, widened
from ..torch_compat import tree_leaves, tree_map
from .outcome import Candidate, TuneSettings
from .signature import Candidates

Statuses = dict[str, Candidate]


def on_copies(call: Call, fn: Callable[..., Any]) -> Call:
    twins: dict[int, Tensor] = {}
    for region in regions_of(call.arguments):
        twins |= region.copy(region.bytes)[1]
    args, kwargs = tree_map(lambda value: twins.get(id(value), value), (call.args, call.kwargs))
    return dataclasses.replace(call, fn=fn, args=args, kwargs=kwargs)


def vet(candidates: Candidates, call: Call, settings: TuneSettings, device: Device) -> Statuses:
    """Each candidate's status, from one call on its own copy of the arguments."""
    statuses: Statuses = {}
    expected: list[Any] | None = None
    for name, fn in candidates.items():
        try:
            with undone(own := on_copies(call, fn)):
                actual = _effects(own, expected or [], device)
            expected = actual if expected is None else expected
            if settings.check and actual is not expected:
                _compare(actual, expected, settings.tolerance)
            statuses[name] = Candidate("ok")
        except Exception as error:
            reason = str(error) if isinstance(error, WrongOutput) else first_line(error)
            statuses[name] = Candidate("unsupported" if is_unsupported(error) else "failed", reason)
            if expected is None and settings.check:
                raise CaseError(
                    f"no candidate is known to be correct: the first, {name!r}, is the reference, "
                    f"and it raised {reason}"
                ) from None
    if expected is None:
        reasons = "; ".join(f"{name}: {status.reason}" for name, status in statuses.items())
        raise CaseError(f"no candidate ran ({reasons})")
    return statuses


def _effects(call: Call, expected: list[Any], device: Device) -> list[Any]:
    """The call's results, followed by its arguments as they are afterwards."""
    # `torch.empty` may hand back the memory in which another candidate left the right answer.
    plain = list(filter(is_plain, tensors_in(expected)))
    poisoned = [_poisoned(torch.empty_like(tensor)) for tensor in plain for _ in range(2)]
    del poisoned
    for output in tensors_in(call.kwargs.get("out")):
        _poisoned(output)
    call.prepare()
    value = call.invoke()
    device.synchronize()
    # Cloned, since candidates may share one output buffer.
    leaves = [*tree_leaves(value), *call.arguments]
    return [leaf.detach().clone() if isinstance(leaf, Tensor) else leaf for leaf in leaves]


def _poisoned(tensor: Tensor) -> Tensor:
    return tensor.detach().fill_(torch.nan if tensor.is_floating_point() else 113)


def _compare(actuals: list[Any], references: list[Any], tolerance: float | None) -> None:
    if len(actuals) != len(references):
        raise WrongOutput("wrong output: another number of results than the reference's")
    for actual, expected in zip(actuals, references, strict=True):
        if isinstance(actual, Tensor) != isinstance(expected, Tensor):
            kinds = type(actual).__name__, type(expected).__name__
            raise WrongOutput(f"wrong output: a {kinds[0]}, expected a {kinds[1]}")
        if isinstance(expected, float) and isinstance(actual, float):
            actual, expected = torch.tensor(actual), torch.tensor(expected)
        if not isinstance(expected, Tensor):
            if actual != expected:
                raise WrongOutput(f"wrong output: {actual!r:.40}, expected {expected!r:.40}")
            continue
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            got, want = (f"{t.dtype} {list(t.shape)}" for t in (actual, expected))
            raise WrongOutput(f"wrong output: {got}, expected {want}")
        actual, expected = (_real(tensor) for tensor in (actual, expected))
        default = TOLERANCES.get(str(expected.dtype).removeprefix("torch."), 0)
        compare(actual, widened(expected), default if tolerance is None else tolerance)


def _real(tensor: Tensor) -> Tensor:
    dense = tensor.to_dense()
    return torch.view_as_real(dense.resolve_conj()) if dense.is_complex() else dense
