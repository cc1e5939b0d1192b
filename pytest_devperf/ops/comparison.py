"""Comparing a kernel's output with its reference."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from ..compat.torch_internals import tree_leaves
from ..errors import WrongOutput
from .draw import torch_dtype
from .problem import Problem

# A few roundings in the dtype: room for another order of operations, not for another formula.
TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "tfloat32": 1e-2, "float16": 5e-3, "bfloat16": 3e-2}
TOLERANCES |= {"float8_e4m3fn": 0.13, "float8_e5m2": 0.26}  # one step between two values
_CHUNK = 1 << 20  # elements compared at once, which bounds the temporaries


@dataclass(frozen=True)
class Computed:
    """A kernel's output beside its reference's, for a check to compare."""

    problem: Problem
    inputs: Any  # as the reference got them
    actual: Any
    expected: Any


Check = Callable[[Computed], None]


def check_close(outcome: Computed, slack: float = 1) -> None:
    tolerance = TOLERANCES.get(outcome.problem.dtype, 0) * slack
    for actual, expected in paired_outputs(outcome):
        compare(actual, expected, tolerance)


def check_equal(outcome: Computed) -> None:
    """For operators that move values without computing on them."""
    check_close(outcome, slack=0)


def check_selection(outcome: Computed) -> None:
    """Values and their indices. With ties, any index that points at the right value is right."""
    (values, expected_values), (indices, _) = paired_outputs(outcome)
    compare(values, expected_values, 0)
    source = outcome.inputs[0]
    indices = indices.reshape(*source.shape[:-1], -1)
    if indices.min() < 0 or indices.max() >= source.shape[-1]:
        raise WrongOutput("wrong output: an index is out of range")
    if not torch.equal(source.gather(-1, indices).flatten(), expected_values.flatten()):
        raise WrongOutput("wrong output: the indices don't point at the values")
    if (indices.sort().values.diff() == 0).any():
        raise WrongOutput("wrong output: an index appears twice in a row's result")


def paired_outputs(
    outcome: Computed, dtype: torch.dtype | None = None
) -> list[tuple[torch.Tensor, torch.Tensor]]:
    """Each output beside its reference, once their number, shapes and dtypes agree."""
    actuals = tree_leaves(outcome.actual)
    references = tree_leaves(outcome.expected)
    if len(actuals) != len(references) or not all(map(torch.is_tensor, actuals)):
        returned = ", ".join(type(leaf).__name__ for leaf in actuals[:8]) or "nothing"
        raise WrongOutput(f"wrong output: expected {len(references)} tensor(s), got {returned}")
    pairs = []
    for actual, expected in zip(actuals, references, strict=True):
        # Whether a reduced dimension is kept makes no difference.
        if actual.squeeze().shape != expected.squeeze().shape:
            got = list(actual.shape)
            want = list(expected.shape)
            raise WrongOutput(f"wrong output: shape {got}, expected {want}")
        wanted = dtype or _output_dtype(outcome.problem, expected)
        if actual.dtype != wanted:
            raise WrongOutput(f"wrong output: dtype {actual.dtype}, expected {wanted}")
        pairs.append((actual.detach().to(expected.device), expected))
    return pairs


def widened(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor


def _output_dtype(problem: Problem, expected: torch.Tensor) -> torch.dtype:
    given = torch_dtype(problem.dtype)
    was_widened = given.is_floating_point and expected.dtype == torch.float32
    return given if was_widened else expected.dtype


def compare(
    actual: torch.Tensor,
    expected: torch.Tensor,
    tolerance: float,
    absolute: float | None = None,
    what: str = "output",
) -> None:
    """An element may be off by the tolerance relative to itself, plus `absolute`.

    By default that is the tolerance relative to a typical element.
    """
    if not expected.is_floating_point():
        tolerance = 0
        absolute = int(absolute or 0)
    elif absolute is None and tolerance:
        typical = expected.nan_to_num(0, 0, 0).norm().item() / math.sqrt(max(expected.numel(), 1))
        if expected.numel() < 64:  # too few to tell a typical size from a cancellation
            typical = max(typical, 1.0)
        formats = torch.finfo(actual.dtype)
        absolute = tolerance * typical + formats.smallest_normal * formats.eps
    chunks = zip(actual.flatten().split(_CHUNK), expected.flatten().split(_CHUNK), strict=True)
    for number, (got, want) in enumerate(chunks):
        got = got.to(want.dtype)
        exact = not (tolerance or absolute)
        right = got == want if exact else torch.isclose(got, want, tolerance, absolute or 0)
        right |= got.isnan() & want.isnan()
        if not right.all():
            index = int((~right).nonzero()[0])
            raise WrongOutput(
                f"wrong {what}: element {number * _CHUNK + index} of {expected.numel()} is "
                f"{got[index].item():.7g}, expected {want[index].item():.7g}"
            )
