"""The statements of Triton's IR that compute with integers and pointers, in numpy.

A value is None where it is unknown, as every float is. An array keeps a side of 1 where its tensor
only repeats it, and a scalar stands for a tensor of any shape.
"""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .buffers import KernelBuffer
from .ir import IrType, Statement

Function = Callable[..., Any]


class Pointer(NamedTuple):
    buffer: KernelBuffer
    offsets: Any  # in bytes from the start of its storage, or None


def dtype_of(kind: IrType) -> Any:
    return np.bool_ if kind.element == "i1" else np.dtype(f"i{kind.item_bytes}").type


def function_of(statement: Statement) -> Function | None:
    """It takes the operands' values, and gives the result's. None if that is always unknown."""
    name = statement.name.partition(".")[2]
    if name == "constant":
        constant = _constant(statement)
        return lambda: constant
    types = statement.types
    if not types or types[-1].is_float or (types[0].is_float and name != "select"):
        return None
    if name in _ARITHMETIC:
        return _if_known(_ARITHMETIC[name])
    if name == "cmpi":
        comparison = _COMPARISONS[statement.keyword.lstrip("su")]
        return _if_known(_unsigned(comparison) if statement.keyword[0] == "u" else comparison)
    maker = _MAKERS.get(name)
    return maker(statement) if maker else None


def _if_known(function: Function) -> Function:
    return lambda *given: None if any(each is None for each in given) else function(*given)


def _unsigned(function: Function) -> Function:
    def on_unsigned(*given: Any) -> Any:
        result = function(*(each.astype(f"u{each.itemsize}") for each in given))
        return result if result.dtype == bool else result.astype(given[0].dtype)

    return on_unsigned


def _high_product(left: Any, right: Any) -> Any:
    return (left.astype(np.uint64) * right.astype(np.uint64)) >> np.uint64(8 * left.itemsize)


def _constant(statement: Statement) -> Any:
    literal = statement.text.partition(" : ")[0].strip().removeprefix("dense<").rstrip(">")
    if literal in ("true", "false"):
        return np.bool_(literal == "true")
    kind = statement.types[-1]
    return None if kind.is_float or not re.fullmatch(r"-?\d+", literal) else dtype_of(kind)(literal)


def _conversion(statement: Statement) -> Function:
    dtype = dtype_of(statement.types[-1])
    if statement.name == "arith.extui":
        return _if_known(lambda value: value.astype(f"u{value.itemsize}").astype(dtype))
    if dtype is np.bool_:
        return _if_known(lambda value: (value & 1).astype(dtype))
    return _if_known(lambda value: value.astype(dtype))


def _range(statement: Statement) -> Function:
    numbers = np.arange(statement.number("start"), statement.number("end"), dtype=np.int32)
    return lambda: numbers


def _pointer_sum(statement: Statement) -> Function:
    size = np.int64(statement.types[0].item_bytes)

    def add(pointer: Pointer | None, steps: Any) -> Pointer | None:
        if pointer is None:
            return None
        is_known = pointer.offsets is not None and steps is not None
        offsets = pointer.offsets + steps.astype(np.int64) * size if is_known else None
        return Pointer(pointer.buffer, offsets)

    return add


def _selection(condition: Any, first: Any, second: Any) -> Any:
    if condition is not None and not condition.ndim:
        return first if condition else second
    if isinstance(first, Pointer) and isinstance(second, Pointer):
        is_one = first.buffer is second.buffer
        offsets = _selection(condition, first.offsets, second.offsets) if is_one else None
        return Pointer(first.buffer, offsets)
    return _if_known(np.where)(condition, first, second)


def _rearranging(statement: Statement, rearrange: Function, whole: bool = True) -> Function:
    shape = statement.types[0].shape

    def function(value: Any) -> Any:
        if isinstance(value, Pointer):
            return Pointer(value.buffer, function(value.offsets))
        if value is None or not value.ndim:
            return value
        return rearrange(np.broadcast_to(value, shape) if whole else value)

    return function


def _expansion(statement: Statement) -> Function:
    place = (slice(None),) * statement.number("axis") + (None,)
    return _rearranging(statement, lambda value: value[place], whole=False)


def _reshaping(statement: Statement) -> Function:
    return _rearranging(statement, lambda value: value.reshape(statement.types[-1].shape))


def _transposition(statement: Statement) -> Function:
    order = [int(each) for each in re.findall(r"array<i32: (.*?)>", statement.text)[0].split(",")]
    return _rearranging(statement, lambda value: value.transpose(order), whole=False)


def _joining(statement: Statement) -> Function:
    shape = statement.types[0].shape
    return _if_known(lambda *parts: np.stack([np.broadcast_to(each, shape) for each in parts], -1))


def _same(statement: Statement) -> Function:
    return lambda value: value


_ARITHMETIC: dict[str, Function] = {
    "addi": np.add,
    "subi": np.subtract,
    "muli": np.multiply,
    "divsi": lambda left, right: (left - np.fmod(left, right)) // right,
    "divui": _unsigned(np.floor_divide),
    "floordivsi": np.floor_divide,
    "ceildivsi": lambda left, right: -(-left // right),
    "remsi": np.fmod,
    "remui": _unsigned(np.fmod),
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "shli": np.left_shift,
    "shrsi": np.right_shift,
    "shrui": _unsigned(np.right_shift),
    "minsi": np.minimum,
    "maxsi": np.maximum,
    "minui": _unsigned(np.minimum),
    "maxui": _unsigned(np.maximum),
    "absi": np.abs,
    "mulhiui": _unsigned(_high_product),
}
_COMPARISONS: dict[str, Function] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_MAKERS: dict[str, Callable[[Statement], Function]] = {
    **dict.fromkeys(("extsi", "extui", "trunci"), _conversion),
    **dict.fromkeys(("splat", "broadcast", "bitcast", "convert_layout"), _same),
    "unsplat": _reshaping,
    "make_range": _range,
    "addptr": _pointer_sum,
    "select": lambda statement: _selection,
    "expand_dims": _expansion,
    "reshape": _reshaping,
    "trans": _transposition,
    "join": _joining,
}
