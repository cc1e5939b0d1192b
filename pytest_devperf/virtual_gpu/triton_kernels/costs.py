"""What a block of Triton's IR computes. That needs no values, so it is added up once."""

import collections
import functools
from typing import NamedTuple

from .ir import IrBlock, Statement

_PRODUCTS = "tt.dot", "tt.dot_scaled", "ttng.warp_group_dot", "ttng.tc_gen5_mma"
_SPECIAL_COST = 8  # a multiprocessor has so many times fewer units for these
_DTYPES = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "f64": "float64", "i8": "int8"}
_FREE = "tt.splat", "tt.broadcast", "tt.expand_dims", "arith.constant", "scf.for", "scf.yield"
_REDUCTIONS = "tt.reduce", "tt.scan"


class BlockCosts(NamedTuple):
    flops: dict[str, int]  # of its products, by dtype
    tile: tuple[int, int]
    arithmetic: int
    float64: int
    loads: bool
    integers: int  # the elements that the interpreter has to compute


@functools.cache
def costs_of(block: IrBlock) -> BlockCosts:
    """Without the blocks inside it."""
    flops: collections.Counter[str] = collections.Counter()
    arithmetic: collections.Counter[bool] = collections.Counter()
    tile = 0, 0
    for statement in block.statements:
        if statement.name in _PRODUCTS:
            left = statement.types[0]
            result = statement.types[2 if "gen5" in statement.name else -1]
            packing = 2 if "lhs = e2m1" in statement.text else 1
            flops[_dtype_of(statement)] += 2 * left.size * packing * result.shape[-1]
            tile = max(tile, (result.shape[-2], result.shape[-1]), key=sum)
        elif statement.types and any(each.is_float for each in statement.types):
            arithmetic[statement.types[0].element == "f64"] += _arithmetic_of(statement)
    kinds = (each.types[0] for each in block.statements if each.types and each.name not in _FREE)
    integers = sum(kind.size for kind in kinds if not kind.is_float)
    loads = any(each.name.endswith(("load", "gather", "_to_local")) for each in block.statements)
    return BlockCosts(dict(flops), tile, arithmetic[False], arithmetic[True], loads, integers)


def _dtype_of(product: Statement) -> str:
    element = product.types[0].element
    if element == "f32" and "inputPrecision = tf32 " in product.text:
        return "tfloat32"
    is_scaled = product.name == "tt.dot_scaled"
    return "float8_e4m3fn" if is_scaled else _DTYPES.get(element, "float8_e4m3fn")


def _arithmetic_of(statement: Statement) -> int:
    name = statement.name
    size = statement.types[0].size
    if name in ("arith.divf", "tt.extern_elementwise") or name.startswith(("math.", "tt.precise")):
        return size if name in ("math.absf", "math.fma") else size * _SPECIAL_COST
    is_arithmetic = name.startswith("arith.") and name != "arith.constant"
    return size if is_arithmetic or name in _REDUCTIONS else 0
