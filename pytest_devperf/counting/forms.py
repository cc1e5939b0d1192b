"""What a kernel's time depends on, beside its counts: the sizes of its product, and its layouts."""

import math

from torch import Tensor

from ..calls.tensors import is_strided
from ..records.trace import Convolution, Product
from .arithmetic import FACTORS
from .traffic import Arguments

_WIDEST_LOAD = 16  # bytes


def form_of(
    operator: str, arguments: Arguments, results: list[Tensor], flops: int
) -> Product | Convolution | None:
    if operator in FACTORS:
        left, right = (arguments[name] for name in FACTORS[operator])
        is_dense = is_strided(left) and is_strided(right)
        return _product(left, right, results[0], flops) if is_dense else None
    if operator in ("convolution", "_convolution"):
        has_bias = arguments.get("bias") is not None
        return _convolution(arguments, results[0])._replace(
            bias_bytes=2 * results[0].nbytes * has_bias
        )
    if operator == "convolution_backward":
        passes = sum(arguments["output_mask"][:2])
        return _convolution(arguments, arguments["grad_output"])._replace(passes=passes)
    return None


def _product(left: Tensor, right: Tensor, result: Tensor, flops: int) -> Product | None:
    """The groups of a grouped one are its batch."""
    if result.dim() < 2:
        return None
    rows, columns = result.shape[-2:]
    batch = math.prod(result.shape[:-2])
    if right.dim() == 3 and left.dim() == 2:
        batch = len(right)
        rows = math.ceil(rows / batch)
    depth = math.ceil(flops / (2 * batch * rows * columns))
    steps = (_row_bytes(each) for each in (left, right, result) if each.dim() > 1)
    return Product(batch, rows, columns, depth, math.gcd(_WIDEST_LOAD, *steps))


def _row_bytes(matrix: Tensor) -> int:
    """The distance between its rows or columns, which doesn't matter if there is only one."""
    if min(matrix.shape[-2:]) == 1:
        return 0
    return max(matrix.stride()[-2:]) * matrix.element_size()


def _convolution(arguments: Arguments, output: Tensor) -> Convolution:
    source = arguments["input"]
    weight = arguments["weight"]
    groups = arguments["groups"]
    dense = source if arguments.get("transposed") else output
    pixels = dense.numel() // dense.shape[1]
    taps = math.prod(weight.shape[2:])
    # Tensors with one pixel are in both layouts.
    is_last = output.stride(1) == 1 or source.stride(1) == 1 < source.shape[1]
    return Convolution(groups, pixels, len(weight) // groups, weight.shape[1], taps, is_last)


def access_of(tensors: list[Tensor]) -> str:
    """How an elementwise kernel reads them. Only like tensors are loaded in whole vectors."""
    blocks = [each for each in tensors if is_strided(each) and each.numel() > 1]
    if len({(each.shape, each.stride(), each.dtype) for each in blocks}) <= 1:
        return "dense"
    largest = max(each.numel() for each in blocks)
    orders = {_innermost(each) for each in blocks if each.numel() == largest and all(each.stride())}
    return "transposed" if len(orders) > 1 else "strided"


def _innermost(tensor: Tensor) -> int:
    """Counted from the last dimension."""
    dims = (dim for dim in range(-tensor.dim(), 0) if tensor.shape[dim] > 1)
    return min(dims, key=tensor.stride)
