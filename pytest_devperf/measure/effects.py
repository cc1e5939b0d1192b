"""What one call does on copies of its arguments: results, writes and gradients."""

import contextlib
import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from ..devices.protocol import Device
from ..torch_compat import tree_leaves
from .call import Call
from .changes import undone
from .global_state import Randomness
from .modes import cotangents_for, differentiable, leaves_of, with_arguments, with_gradients
from .regions import regions_of
from .tensors import is_plain, tensors_in


@dataclasses.dataclass(frozen=True)
class Effects:
    """Each part is a copy, by a name that is the same for another implementation."""

    results: list[Any]
    arguments: dict[str, Tensor]  # as they are afterwards
    written: set[str]  # the names of those that changed
    gradients: dict[str, Tensor | None]  # of every tensor that asks for one
    is_differentiable: bool


def on_copies(call: Call, fn: Callable[..., Any]) -> Call:
    twins: dict[int, Tensor] = {}
    for region in regions_of(call.arguments):
        twins |= region.copy(region.bytes)[1]
    return dataclasses.replace(with_arguments(call, twins), fn=fn)


def effects_of(
    call: Call,
    fn: Callable[..., Any],
    device: Device,
    backward: bool,
    other: Effects | None = None,
) -> Effects:
    """`backward` demands gradients. Without it, there are those that arguments ask for, if any.

    It leaves all as it was, and the random numbers too, so another implementation gets the same.
    """
    if backward:
        call = differentiable(dataclasses.replace(call, fn=fn))
    own, mode = on_copies(call, fn), torch.enable_grad() if backward else contextlib.nullcontext()
    with undone(own), Randomness(device).kept(), mode:
        _poison_outputs(own, other)
        own.prepare()
        arguments, leaves = _named_arguments(own), _named_leaves(own, backward)
        before = _copied(arguments)
        for leaf in leaves.values():  # `undone` puts them back
            leaf.grad = None if leaf.grad is None else leaf.grad.clone()
        value = own.invoke()
        device.synchronize()
        results, after = list(map(_copy, tree_leaves(value))), _copied(arguments)
        outputs = with_gradients(value)
        if outputs and (backward or leaves) and not _differentiate(outputs, leaves, backward):
            outputs = []
        device.synchronize()
        gradients = {name: _copy(leaf.grad) for name, leaf in leaves.items()}
    written = {name for name in after if not _is_same(before[name], after[name])}
    return Effects(results, after, written, gradients, bool(outputs))


def _differentiate(outputs: list[Tensor], leaves: dict[str, Tensor], demanded: bool) -> bool:
    """False if there is no backward pass, and none is demanded."""
    reached = set(map(id, leaves_of(outputs)))
    inputs = [leaf for leaf in leaves.values() if id(leaf) in reached]
    for leaf in inputs:
        leaf.grad = None
    try:
        if inputs:
            only = None if demanded else inputs  # checkpointing can't be limited in this way
            torch.autograd.backward(outputs, cotangents_for(outputs), inputs=only)
    except Exception:
        if demanded:
            raise
        return False
    return True


def _named_arguments(call: Call) -> dict[str, Tensor]:
    named = {f"argument {n}": value for n, value in enumerate(call.args, 1)} | call.kwargs
    found = ((name, tensors_in(value)) for name, value in named.items())
    return {
        name + f"[{index}]" * (len(tensors) > 1): tensor
        for name, tensors in found
        for index, tensor in enumerate(tensors)
    }


def _named_leaves(call: Call, with_parameters: bool) -> dict[str, Tensor]:
    """Parameters go by their names, which a fused module shares with the one that it replaces."""
    named, module = _named_arguments(call), getattr(call.fn, "__self__", call.fn)
    if with_parameters:
        others = {id(tensor): tensor for tensor in (*call.owned, *call.captured)}
        named |= {f"a tensor of shape {list(t.shape)} #{key:x}": t for key, t in others.items()}
        for name, parameter in module.named_parameters() if isinstance(module, nn.Module) else ():
            named[f"the parameter {name.removeprefix('_orig_mod.')}"] = parameter
    return {
        name: tensor for name, tensor in named.items() if tensor.requires_grad and tensor.is_leaf
    }


def _poison_outputs(call: Call, other: Effects | None) -> None:
    """`torch.empty` may hand back the memory in which another call left the right answer."""
    made = (other.results, other.gradients) if other else ()
    plain = filter(is_plain, tensors_in(made))
    poisoned = [_poisoned(torch.empty_like(tensor)) for tensor in plain for _ in range(2)]
    del poisoned
    for output in tensors_in(call.kwargs.get("out")):
        _poisoned(output)


def _poisoned(tensor: Tensor) -> Tensor:
    return tensor.detach().fill_(torch.nan if tensor.is_floating_point() else 113)


def _copy(value: Any) -> Any:
    return value.detach().clone() if isinstance(value, Tensor) else value


def _copied(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: _copy(tensor) for name, tensor in tensors.items()}


def _is_same(before: Tensor, after: Tensor) -> bool:
    if not (is_plain(before) and is_plain(after)):
        return True
    return torch.equal(*(each.flatten().contiguous().view(torch.uint8) for each in (before, after)))
