"""The events that one run of an operator amounts to."""

import re
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ..calls.global_state import is_tf32_allowed
from ..calls.tensors import count_bytes, is_strided
from ..compat import torch_operators
from ..compat.torch_operators import OperatorCall, Schema, tensors_among
from ..compat.triton_launches import TritonLaunch
from ..records.dtypes import respelt
from .arithmetic import comparisons_of, flops_of
from .trace import CallSite, Collective, Copy, Launch, Operand
from .traffic import Arguments, bytes_touched

# The first pattern that fits an operator's name gives its kind.
_COLLECTIVES = {
    "all_?reduce": "allreduce",
    "all_?gather": "allgather",
    "reduce_?scatter": "reducescatter",
    "all_?to_?all": "alltoall",
    **{name: name for name in ("gather", "scatter", "broadcast", "reduce")},
    "send": "p2p",
}


def events_of(call: OperatorCall, site: CallSite, stream: int) -> Iterator[Launch | Collective]:
    """For one that moves data."""
    arguments = _named(call)
    launch = _launch_of(call, arguments, site)
    launch.stream = stream
    yield launch
    if "c10d" in call.schema.namespace:
        yield from _collectives_of(call, arguments, launch)


def triton_event(launch: TritonLaunch, site: CallSite, stream: int) -> Launch:
    tensors = launch.tensors
    return Launch(
        site,
        launch.name,
        count_bytes(tensors) + count_bytes(launch.updated),
        shape=tuple(max(tensors, key=Tensor.numel).shape) if tensors else (),
        operands=_operands(tensors),
        stream=stream,
        builds=launch.builds,
    )


def _named(call: OperatorCall) -> Arguments:
    if call.schema.namespace == "higher_order":
        return {"operands": [call.args, list(call.kwargs.values())]}
    return dict(zip(call.schema.arguments, call.args, strict=False)) | call.kwargs


def _launch_of(call: OperatorCall, arguments: Arguments, site: CallSite) -> Launch:
    schema = call.schema
    every = [*call.tensors, *call.results]
    on_the_host = [each for each in every if each.is_cpu]
    is_on_host = len(on_the_host) == len(every)
    crosses = schema.name in ("copy_", "_to_copy") and on_the_host and not is_on_host
    size = bytes_touched(schema, arguments, call.results)
    if crosses:
        launch: Launch = Copy(site, schema.full_name, size, link_bytes=count_bytes(on_the_host))
    else:
        launch = Launch(site, schema.full_name, size, is_on_host=is_on_host)
    flops = _flops(call, arguments)
    launch.is_priced = flops is not None
    if flops:
        launch.flops = flops
        launch.dtype = _main_dtype(schema, call.tensors)
    if arguments.get("is_causal") and not is_on_host:
        launch.skipped_flops = launch.flops // 2
    launch.comparisons = comparisons_of(schema.name, arguments)
    launch.shape = _main_shape(every)
    launch.operands = _operands(call.tensors)
    launch.options = tuple(filter(_is_an_option, arguments.values()))
    return launch


def _flops(call: OperatorCall, arguments: Arguments) -> int | None:
    """None for a custom operator that has no formula."""
    schema = call.schema
    if schema.namespace == "aten":
        return flops_of(schema.name, arguments, call.results)
    if schema.is_custom and schema.namespace != "higher_order":
        return torch_operators.registered_flops(call)
    return 0


def _operands(tensors: list[Tensor]) -> tuple[Operand, ...]:
    strided = filter(is_strided, tensors)
    return tuple(Operand(tuple(each.shape), each.stride(), respelt(each.dtype)) for each in strided)


def _is_an_option(value: Any) -> bool:
    """A float is data, such as a learning rate."""
    if type(value) is list:
        return all(type(item) is int for item in value)
    return type(value) in (bool, int, str)


def _collectives_of(
    call: OperatorCall, arguments: Arguments, launch: Launch
) -> Iterator[Collective]:
    """It counts its whole buffer, which is the largest that it gets or returns."""
    schema = call.schema
    kinds = (kind for pattern, kind in _COLLECTIVES.items() if re.search(pattern, schema.name))
    kind = next(kinds, None)
    returned = call.results if "functional" in schema.namespace else []
    whole = max([*map(tensors_among, arguments.values()), returned], key=_buffer_bytes)
    if kind and whole:
        dtype = respelt(whole[0].dtype)
        size = _buffer_bytes(whole)
        yield Collective(launch.site, schema.full_name, kind, dtype, size, launch.stream)


def _buffer_bytes(parts: list[Tensor]) -> int:
    """A part that is given twice is also sent twice."""
    return sum(part.nbytes for part in parts)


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
