"""An operator whose tensors have names, and whose shapes and dtypes follow from named sizes."""

import inspect
import math
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch

from ...compat.torch_internals import tree_leaves
from ...errors import CaseError, InputError, WrongOutput, blaming, unknown
from ...records.dtypes import PACKED_BITS, dtype_name, size_of
from ..comparison import TOLERANCES, Computed, compare
from ..draw import Draw, torch_dtype
from ..operator import Arguments, Operator
from ..problem import Problem
from .parameters import LIKE_DTYPE, REQUIRED, label, parsed

Sizes = SimpleNamespace  # a problem's parameters and its `dtype`, as attributes
_CAPPED = "num_tokens", "hidden_size", "new_hidden_size", "q_len", "cache_len"
_COPIES_TO_CHECK = 8  # the case, a saved copy, and a reference's inputs and output in float32


class Spec(NamedTuple):
    """A tensor, and how many of its elements a call reads or writes, if not all."""

    dtype: str
    shape: tuple[int, ...]
    touched: int | None = None

    @property
    def nbytes(self) -> int:
        return size_of(self.dtype, math.prod(self.shape))

    @property
    def traffic(self) -> int:
        return self.nbytes if self.touched is None else size_of(self.dtype, self.touched)


Specs = dict[str, Spec]


def sizes_of(problem: Problem) -> Sizes:
    return Sizes(**problem.params, dtype=problem.dtype)


def require(condition: object, rule: str) -> None:
    if not condition:
        raise InputError(rule)


def drawn(specs: Specs, draw: Draw, *names: str) -> dict[str, Any]:
    return {name: draw.of(specs[name].dtype).normal(specs[name].shape) for name in names}


@dataclass(frozen=True, kw_only=True)
class NamedOperator(Operator):
    """`tensors` gives its inputs and outputs. An output that has an input's name is that input.

    Kernels and references get, as keywords, the tensors and the parameters that they name.
    """

    tensors: Callable[[Sizes], tuple[Specs, Specs]]

    def problem(
        self, shapes: object, dtype: object, params: Mapping[str, Any], group: object = 1
    ) -> Problem:
        needed = [name for name, default in self.params.items() if default is REQUIRED]
        require(not shapes, f"{self.name} takes no shapes, but named sizes: {', '.join(needed)}")
        require(group == 1, f"{self.name} runs on one device; leave out the group")
        kind = dtype_name(dtype)
        defaults = {name: kind if v is LIKE_DTYPE else v for name, v in self.params.items()}
        values = dict(defaults)
        for name, value in params.items():
            if name not in values:
                raise unknown(f"{self.name} parameter", name, values)
            with blaming(f"{self.name}'s {name}"):
                values[name] = parsed(name, value)
        missing = [name for name in needed if name not in params]
        require(not missing, f"{self.name} needs {' and '.join(missing)}")
        problem = Problem(self.name, (), kind, values, label=label(values, defaults))
        with blaming(self.name):
            inputs = self.tensors(sizes_of(problem))[0]
        return replace(problem, shapes=tuple(spec.shape for spec in inputs.values()))

    def arguments(
        self, fn: Callable[..., Any], inputs: Any, problem: Problem, given: Collection[str]
    ) -> Arguments:
        offered = {**problem.params, **inputs}
        try:
            taken = inspect.signature(fn.forward if isinstance(fn, torch.nn.Module) else fn)
        except (TypeError, ValueError):  # a native kernel has no signature
            return (), {name: inputs[name] for name in self.tensors(sizes_of(problem))[0]}
        keywords: dict[str, Any] = {}
        for name, parameter in taken.parameters.items():
            if parameter.kind is parameter.VAR_KEYWORD:
                keywords |= inputs
            elif name in offered:
                keywords[name] = offered[name]
            elif (
                parameter.default is parameter.empty and parameter.kind != parameter.VAR_POSITIONAL
            ):
                raise CaseError(f"impl takes {name!r}, which is none of: {', '.join(offered)}")
        return (), keywords

    def output(self, problem: Problem, inputs: Any, returned: Any) -> Any:
        written = [inputs[name] for name in self.tensors(sizes_of(problem))[1] if name in inputs]
        if not written:
            return returned
        return written[0] if len(written) == 1 else tuple(written)

    def footprint(self, problem: Problem) -> int:
        inputs, outputs = self.tensors(sizes_of(problem))
        return sum(spec.nbytes for spec in (inputs | outputs).values())

    def room_to_check(self, problem: Problem) -> int:
        return _COPIES_TO_CHECK * self.footprint(problem)

    def lack(self, problem: Problem) -> str:
        dtypes = {k: v for k, v in vars(sizes_of(problem)).items() if k.endswith("dtype")}
        packed = sorted(PACKED_BITS.keys() & dtypes.values())
        if packed:
            return f"torch has no {packed[0]} tensors to compute with"
        for name, dtype in dtypes.items():
            if "compute" in name and dtype != problem.dtype:
                return (
                    f"there is no kernel or reference with a {name} of {dtype} for {problem.dtype}"
                )
        if not all(map(math.prod, problem.shapes)):
            return "this rank gets no token"
        return super().lack(problem)

    def capped(self, problem: Problem, side: int) -> Problem | None:
        params = {name: value for name, value in problem.params.items() if value is not None}
        params |= {name: min(params[name], side) for name in _CAPPED if name in params}
        for name in params.keys() & {"q_lens", "cache_lens"}:
            params[name] = [min(length, side) for length in params[name]]
        try:
            smaller = self.problem((), problem.dtype, params)
        except InputError:
            return None
        return None if self.lack(smaller) else smaller


Pair = tuple[torch.Tensor, torch.Tensor]  # an output, and the reference's


def named_operator(
    name: str,
    tensors: Callable[[Sizes], tuple[Specs, Specs]],
    inputs: Callable[[Sizes, Specs, Draw], dict[str, Any]],
    flops: Callable[[Sizes], int] = lambda sizes: 0,
    comparable: Callable[[Sizes, list[Pair]], Iterable[Pair]] = lambda sizes, pairs: pairs,
    **fields: Any,
) -> NamedOperator:
    """`comparable` puts the outputs into a form in which every right answer is the same."""

    def traffic(problem: Problem) -> tuple[int, int]:
        read, written = (
            sum(s.traffic for s in side.values()) for side in tensors(sizes_of(problem))
        )
        return read, written

    def check(outcome: Computed) -> None:
        sizes = sizes_of(outcome.problem)
        specs = tensors(sizes)[1]
        pairs = comparable(sizes, _paired(specs, outcome))
        # No output is more exact than the least exact of the floats that it was made from.
        floor = TOLERANCES.get(sizes.dtype, 0) if size_of(sizes.dtype, 1) > 1 else 0
        for (what, spec), pair in zip(specs.items(), pairs, strict=False):
            steps = 1 if spec.dtype == "int8" else None  # another rounding moves it by one
            compare(*pair, max(TOLERANCES.get(spec.dtype, 0), floor), steps, what)

    return NamedOperator(
        name=name,
        tensors=tensors,
        inputs=lambda problem, draw: inputs(sizes_of(problem), tensors(sizes_of(problem))[0], draw),
        traffic=traffic,
        flops=lambda problem: flops(sizes_of(problem)),
        check=check,
        **fields,
    )


def _paired(specs: Specs, outcome: Computed) -> list[Pair]:
    actuals = tree_leaves(outcome.actual)
    references = tree_leaves(outcome.expected)
    if len(actuals) != len(specs) or not all(map(torch.is_tensor, actuals)):
        returned = ", ".join(type(leaf).__name__ for leaf in actuals[:8]) or "nothing"
        raise WrongOutput(f"wrong output: expected {', '.join(specs)}; got {returned}")
    for (what, spec), actual in zip(specs.items(), actuals, strict=True):
        allowed = [torch_dtype(spec.dtype)]
        if spec.dtype == "int32":
            allowed.append(torch.int64)
        if actual.squeeze().shape != tuple(n for n in spec.shape if n != 1):
            raise WrongOutput(f"wrong {what}: shape {[*actual.shape]}, expected {[*spec.shape]}")
        if actual.dtype not in allowed:
            raise WrongOutput(f"wrong {what}: dtype {actual.dtype}, expected {allowed[0]}")
    pairs = zip(actuals, references, strict=True)
    return [(own.detach().to(right.device).reshape(right.shape), right) for own, right in pairs]
