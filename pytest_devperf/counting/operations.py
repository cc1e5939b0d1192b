"""The launch that one run of an operator amounts to."""

import re
from typing import Any

import torch
from torch import Tensor, nn

from ..calls.global_state import is_tf32_allowed
from ..calls.tensors import count_bytes, is_strided
from ..compat import torch_operators
from ..compat.torch_operators import OperatorCall, Schema
from ..compat.torch_waits import copy_blocks
from ..compat.triton_launches import TritonLaunch
from ..records.dtypes import respelt
from ..records.trace import CallSite, Copy, Launch, Operand
from .arithmetic import FACTORS, SOLVERS, comparisons_of, flops_of
from .attention import attention_of
from .forms import access_of, form_of
from .kernels import shown_place
from .traffic import Arguments, bytes_touched

# These add with atomics, which take far longer where many indices are the same.
_ATOMIC = re.compile(r"(scatter|index)_(add|reduce)|bincount|histc|embedding\w*_backward")


def triton_event(launch: TritonLaunch, site: CallSite, stream: int) -> Launch:
    """Where its work isn't counted, it has the bytes of its tensors."""
    tensors = launch.tensors
    work = launch.work
    event = Launch(site, launch.name, work.distinct_bytes if work else count_bytes(tensors))
    event.shape = tuple(max(tensors, key=Tensor.numel).shape) if tensors else ()
    event.operands = _operands(tensors)
    event.stream = stream
    event.builds = launch.builds
    event.tuning = launch.tuning
    if work:
        event.form = work
        event.flops = sum(flops for _, flops in work.flops)
        event.dtype = max(work.flops, key=lambda each: each[1], default=("", 0))[0]
        event.is_uncertain = bool(work.atomic_bytes)
    elif launch.uncounted:
        place, cause = launch.uncounted
        event.is_priced = False
        event.uncounted = f"{cause}, at {shown_place(place, site.line)}"
    return event


def arguments_of(call: OperatorCall) -> Arguments:
    if call.schema.namespace == "higher_order":
        return {"operands": [call.args, list(call.kwargs.values())]}
    return dict(zip(call.schema.arguments, call.args, strict=False)) | call.kwargs


def launch_of(call: OperatorCall, arguments: Arguments, site: CallSite, stream: int) -> Launch:
    """For one that moves data."""
    schema = call.schema
    every = [*call.tensors, *call.results]
    is_on_host = all(each.is_cpu for each in every)
    size = bytes_touched(schema, arguments, call.results)
    if schema.name in ("copy_", "_to_copy") and not is_on_host and any(t.is_cpu for t in every):
        launch: Launch = _copy_of(call, arguments, site, size)
    else:
        launch = Launch(site, schema.full_name, size, is_on_host=is_on_host)
    launch.stream = stream
    _add_arithmetic(launch, call, arguments)
    launch.comparisons = comparisons_of(schema.name, arguments)
    launch.shape = _main_shape(every)
    launch.operands = _operands(call.tensors)
    launch.options = tuple(filter(_is_an_option, arguments.values()))
    adds_atomically = _ATOMIC.match(schema.name) or arguments.get("accumulate")
    launch.is_uncertain = schema.name in SOLVERS or bool(adds_atomically and not is_on_host)
    if not (is_on_host or launch.form or schema.name.startswith(("_foreach_", "_fused_"))):
        launch.access = access_of(every)
    return launch


def _copy_of(call: OperatorCall, arguments: Arguments, site: CallSite, size: int) -> Copy:
    """Between the host and a device."""
    on_the_host = [each for each in (*call.tensors, *call.results) if each.is_cpu]
    copy = Copy(site, call.schema.full_name, size, link_bytes=count_bytes(on_the_host))
    copy.is_to_host = call.results[0].is_cpu
    copy.is_pinned = is_strided(on_the_host[0]) and on_the_host[0].is_pinned()
    copy.is_blocking = copy_blocks(
        on_the_host[0], copy.is_to_host, bool(arguments.get("non_blocking"))
    )
    return copy


def _add_arithmetic(launch: Launch, call: OperatorCall, arguments: Arguments) -> None:
    name = call.schema.name
    attention = attention_of(name, arguments)
    if name == "out_dtype":  # it runs the operator that it is given, with a wider result
        call = call._replace(operator=call.args[0], args=call.args[2:])
        name = call.schema.name
        arguments = arguments_of(call)
    flops = attention.flops if attention else _flops(call, arguments)
    launch.is_priced = flops is not None
    if not flops:
        return
    launch.flops = flops
    factors = [arguments[FACTORS[name][0]]] if name in FACTORS else call.tensors
    launch.dtype = _main_dtype(call.schema, factors)
    if launch.is_on_host:
        return
    if attention:
        launch.form = attention.form
        launch.skipped_flops = attention.skipped_flops
    elif call.schema.namespace == "aten":
        launch.form = form_of(name, arguments, call.results, flops)


def _flops(call: OperatorCall, arguments: Arguments) -> int | None:
    """None for one that may have some, and has no formula here or in torch's registry."""
    schema = call.schema
    if schema.namespace == "aten":
        own = flops_of(schema.name, arguments, call.results)
        return torch_operators.registered_flops(call) if own is None else own
    return torch_operators.registered_flops(call) if schema.is_custom else 0


def _operands(tensors: list[Tensor]) -> tuple[Operand, ...]:
    strided = filter(is_strided, tensors)
    return tuple(Operand(tuple(each.shape), each.stride(), respelt(each.dtype)) for each in strided)


def _is_an_option(value: Any) -> bool:
    """A float is data, such as a learning rate."""
    if type(value) is list:
        return all(type(item) is int for item in value)
    return type(value) in (bool, int, str)


def _main_dtype(schema: Schema, tensors: list[Tensor]) -> str:
    """That of the largest, other than a mask or a workspace."""
    numbers = [each for each in tensors if each.dtype not in (torch.bool, torch.uint8)]
    largest = max(numbers or tensors, key=Tensor.numel)
    if largest.dtype == torch.float32 and largest.is_cuda and _rounds_to_tf32(schema):
        return "tfloat32"
    return respelt(largest.dtype)


def _rounds_to_tf32(schema: Schema) -> bool:
    if schema.name in SOLVERS:
        return False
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
