"""Operators that work on each element alone."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import WrongOutput
from ..records.dtypes import FLOATS, NUMBERS
from .comparison import Computed, compare, paired_outputs
from .draw import Draw, torch_dtype
from .operator import family
from .problem import ONE_SHAPE, TWO_EQUAL_SHAPES, Problem

_CAST_TARGETS = {torch.float32: torch.bfloat16, torch.int8: torch.int32}
_CAST_TARGETS |= dict.fromkeys([torch.bfloat16, torch.float16], torch.float32)

_unary = family(traffic=lambda p: (p.nbytes(), p.nbytes()), layout=ONE_SHAPE)
_binary = family(
    traffic=lambda p: (2 * p.nbytes(), p.nbytes()), layout=TWO_EQUAL_SHAPES, flops=Problem.elements
)


def _positive(problem: Problem, draw: Draw) -> list[Tensor]:
    return [draw.uniform(shape, 0.25, 4) for shape in problem.shapes]


def _check_random(outcome: Computed) -> None:
    """A Kolmogorov-Smirnov test, at a level that a right kernel fails once in 10^9 runs."""
    [(actual, _)] = paired_outputs(outcome)
    step = max(1, actual.numel() >> 16) | 1
    sample = actual.flatten()[::step].cpu().double().sort().values
    quantiles = (torch.arange(len(sample)) + 0.5) / len(sample)
    distance = (1 - torch.exp(-sample) - quantiles).abs().max().item()
    rounding = torch.finfo(actual.dtype).eps
    if not (distance <= 3.3 / math.sqrt(len(sample)) + rounding and actual.isfinite().all()):
        mean = sample.mean()
        raise WrongOutput(f"wrong output: not exponential with rate 1 (its mean is {mean:.4g})")


def _check_cast(outcome: Computed) -> None:
    target = _CAST_TARGETS[torch_dtype(outcome.problem.dtype)]
    [(actual, expected)] = paired_outputs(outcome, target)
    compare(actual, expected.to(target), 0)


def _cast_traffic(problem: Problem) -> tuple[int, int]:
    source = torch_dtype(problem.dtype)
    return problem.nbytes(), problem.elements() * _CAST_TARGETS.get(source, source).itemsize


OPERATORS = [
    _unary("sin", torch.sin, lambda x: torch.cos(x - math.pi / 2)),
    _unary("cos", torch.cos, lambda x: torch.sin(x + math.pi / 2)),
    _unary("exp", torch.exp, lambda x: torch.exp2(x / math.log(2))),
    _unary("log", torch.log, lambda x: torch.log2(x) * math.log(2), inputs=_positive),
    _unary("sqrt", torch.sqrt, lambda x: x * torch.rsqrt(x), inputs=_positive),
    _unary("silu", F.silu, lambda x: x * torch.sigmoid(x)),
    _unary("gelu", F.gelu, lambda x: x * (1 + torch.erf(x / math.sqrt(2))) / 2),
    _unary("swiglu", lambda x: F.silu(x) * x, lambda x: x * x * torch.sigmoid(x)),
    _unary(  # its reference gives only the shape
        "exponential", Tensor.exponential_, torch.empty_like, check=_check_random, in_place=True
    ),
    _binary("add", torch.add, lambda x, y: y + x, dtypes=NUMBERS),
    _binary("sub", torch.sub, lambda x, y: -y + x, dtypes=NUMBERS),
    _binary("mul", torch.mul, lambda x, y: y * x, dtypes=NUMBERS),
    _binary("div", torch.div, lambda x, y: x * y.reciprocal(), inputs=_positive, dtypes=FLOATS),
    _binary(
        "axpby",
        lambda x, y, alpha, beta: y.mul_(beta).add_(x, alpha=alpha),
        lambda x, y, alpha, beta: alpha * x + beta * y,
        flops=lambda p: 3 * p.elements(),
        params={"alpha": 2.0, "beta": 0.5},
        in_place=True,
    ),
    _unary(
        "cast",
        lambda x: x.to(_CAST_TARGETS[x.dtype]),
        lambda x: x,
        traffic=_cast_traffic,
        dtypes=("float32", "bfloat16", "float16", "int8"),
        check=_check_cast,
    ),
]
