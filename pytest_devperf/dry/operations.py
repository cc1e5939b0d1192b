"""What one run of an operator amounts to."""

import re
import zlib
from typing import Any

import torch
from torch import Tensor, nn

from ..calls.global_state import is_tf32_allowed
from ..calls.tensors import is_strided
from ..compat.torch_operators import Schema, tensors_among
from ..records.dtypes import respelt
from .arithmetic import comparisons_of
from .tally import Collective, Operation, Where
from .traffic import Arguments, bytes_touched, size_of

_NO_DATA = re.compile(r"(new_)?empty|resize_|set_|lift_fresh$|record_stream|wait_tensor")
# The first pattern that fits an operator's name gives its kind.
_COLLECTIVES = {
    "all_?reduce": "allreduce",
    "all_?gather": "allgather",
    "reduce_?scatter": "reducescatter",
    "all_?to_?all": "alltoall",
    **{name: name for name in ("gather", "scatter", "broadcast", "reduce")},
    "send": "p2p",
}


def named(schema: Schema, args: Any, kwargs: Any) -> Arguments:
    if schema.namespace == "higher_order":
        return {"operands": [args, list(kwargs.values())]}
    return dict(zip(schema.arguments, args, strict=False)) | kwargs  # type: ignore[no-any-return]


def hash_of(schema: Schema, arguments: Arguments, tensors: list[Tensor]) -> int:
    """Of what picks the kernel and sizes its work. A float is data, such as a learning rate."""
    layouts = [(tuple(t.shape), t.stride(), t.dtype) for t in tensors if is_strided(t)]
    options = [value for value in arguments.values() if _is_an_option(value)]
    return zlib.crc32(ascii((schema.full_name, layouts, options)).encode())


def _is_an_option(value: object) -> bool:
    if type(value) is list:
        return all(type(item) is int for item in value)
    return type(value) in (bool, int, str)


def is_alias(schema: Schema, tensors: list[Tensor], results: list[Tensor]) -> bool:
    """Some operators return views that they don't declare, such as `_unsafe_view`."""
    if not (schema.returns_new and results and tensors) or "c10d" in schema.namespace:
        return False
    if {results[0].layout, tensors[0].layout} != {torch.strided}:
        return False
    return results[0].untyped_storage() is tensors[0].untyped_storage()


def moves_no_data(schema: Schema, tensors: list[Tensor], results: list[Tensor]) -> bool:
    is_bookkeeping = not (results or tensors) or schema.namespace in ("prim", "profiler")
    return schema.is_view or is_bookkeeping or bool(_NO_DATA.match(schema.name))


def operation_of(
    schema: Schema, arguments: Arguments, tensors: list[Tensor], results: list[Tensor], flops: int
) -> Operation:
    every = [*tensors, *results]
    on_the_host = [each for each in every if each.is_cpu]
    is_on_host = len(on_the_host) == len(every)
    is_copy = schema.name in ("copy_", "_to_copy") and not is_on_host
    is_causal = bool(arguments.get("is_causal")) and not is_on_host
    return Operation(
        schema.full_name,
        bytes_touched(schema, arguments, results),
        flops,
        _main_dtype(schema, tensors) if flops else "",
        comparisons_of(schema.name, arguments),
        _main_shape(every),
        is_on_host,
        copied_bytes=size_of(on_the_host) if is_copy else 0,
        skipped_flops=flops // 2 if is_causal else 0,
    )


def collective_of(
    schema: Schema, arguments: Arguments, results: list[Tensor], where: Where
) -> Collective | None:
    kinds = (kind for pattern, kind in _COLLECTIVES.items() if re.search(pattern, schema.name))
    kind = next(kinds, None)
    returned = results if "functional" in schema.namespace else []
    buffers = [*map(tensors_among, arguments.values()), returned]
    whole = max(buffers, key=lambda buffer: sum(tensor.nbytes for tensor in buffer))
    if not (kind and whole):
        return None
    return Collective(kind, respelt(whole[0].dtype), sum(each.nbytes for each in whole), where)


def _main_dtype(schema: Schema, tensors: list[Tensor]) -> str:
    """That of the largest, other than a mask or a workspace."""
    numbers = [each for each in tensors if each.dtype not in (torch.bool, torch.uint8)]
    largest = max(numbers or tensors, key=Tensor.numel)
    if largest.dtype == torch.float32 and largest.is_cuda and _rounds_to_tf32(schema):
        return "tfloat32"
    return respelt(largest.dtype)


def _rounds_to_tf32(schema: Schema) -> bool:
    if "convolution" not in schema.name:
        return is_tf32_allowed()
    convolutions = getattr(torch.backends.cudnn, "conv", None)  # torch's newer setting
    if convolutions is None:
        return bool(torch.backends.cudnn.allow_tf32)
    return bool(convolutions.fp32_precision == "tf32")


def _main_shape(tensors: list[Tensor]) -> tuple[int, ...]:
    """That of its data, and not of its weights."""
    data = (each for each in tensors if type(each) is not nn.Parameter and not each.is_nested)
    return next((tuple(each.shape) for each in data if each.dim()), ())
