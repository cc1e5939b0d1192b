"""What one call does on copies of its arguments: results, writes and gradients."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from ...calls.call import Call
from ...calls.deferred import Finisher
from ...calls.randomness import Randomness
from ...calls.state.regions import regions_of
from ...calls.state.snapshot import undone
from ...calls.tensors import by_storage, is_leaf, is_plain, tensors_in
from ...compat.torch_internals import tree_map
from ...devices.protocol import Device
from ...errors import CaseError
from ...timing.arena import Arena
from ..modes import cotangents_for, differentiable, leaves_of, with_arguments
from .parts import copy_of, parts_of
from .writes import Key, Writes, Written, named_arguments

_MOST_ITEMS = 100_000  # an iterator may have no end


@dataclasses.dataclass(frozen=True)
class Effects:
    """Each part is a copy, under a key that is the same for another implementation."""

    results: list[Any]
    writes: dict[Key, Written]
    reached: set[Hashable]  # the objects that it could have written to
    dtypes: list[torch.dtype]  # of its arguments
    gradients: dict[str, Tensor | None]  # of every tensor that asks for one
    is_differentiable: bool


def on_copies(call: Call, fn: Callable[..., Any]) -> Call:
    twins: dict[int, Tensor] = {}
    for region in regions_of(call.arguments):
        [[memory]] = Arena([region.bytes], 1).rooms
        twins |= region.counterparts(memory.copy_(region.bytes))
    return dataclasses.replace(with_arguments(call, twins), fn=fn)


def effects_of(
    call: Call,
    fn: Callable[..., Any],
    device: Device,
    backward: bool,
    other: Effects | None = None,
    before: Callable[[Call], object] | None = None,
) -> Effects:
    """`backward` demands gradients. Without it, there are those that arguments ask for, if any.

    It leaves all as it was, and the random numbers too, so another implementation gets the same.
    `before` gets the call on its copies first.
    """
    if backward:
        call = differentiable(dataclasses.replace(call, fn=fn))
    own = on_copies(call, fn)
    grad_mode = torch.enable_grad() if backward else contextlib.nullcontext()
    with contextlib.ExitStack() as stack:
        stack.enter_context(grad_mode)
        if before or own.setup:
            generators = stack.enter_context(undone(own, device)).reach.generators
            own.prepare()
        if before:
            with Randomness(device, generators).kept():
                before(own)
        _poison_outputs(own, other)
        writes = Writes(own, stack.enter_context(undone(own, device)))
        leaves = _named_leaves(own, backward)
        values = parts_of(_finished(own.invoke(), device))
        device.synchronize()
        results = list(map(copy_of, values))
        written = writes.found()
        outputs = [tensor for tensor in tensors_in(values) if tensor.requires_grad]
        if outputs and (backward or leaves) and not _differentiate(outputs, leaves, backward):
            outputs = []
        device.synchronize()
        gradients = {name: copy_of(leaf.grad) for name, leaf in leaves.items()}
    dtypes = [tensor.dtype for tensor in own.arguments]
    return Effects(results, written, writes.reached, dtypes, gradients, bool(outputs))


def _finished(result: Any, device: Device) -> Any:
    """With what it only promises: an iterator's items, and a future's or a coroutine's value."""
    with contextlib.closing(Finisher(device.streams.timeout)) as finish:
        return tree_map(lambda leaf: finish(_drained(leaf)), result)


def _drained(value: Any) -> Any:
    if not isinstance(value, Iterator):
        return value
    items = list(itertools.islice(value, _MOST_ITEMS + 1))
    if len(items) > _MOST_ITEMS:
        raise CaseError(f"it yields over {_MOST_ITEMS:,} items, which are too many to compare")
    return items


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


def _named_leaves(call: Call, with_parameters: bool) -> dict[str, Tensor]:
    """Parameters go by their names, which a fused module shares with the one that it replaces."""
    named = named_arguments(call)
    module = getattr(call.fn, "__self__", call.fn)
    if with_parameters:
        others = {id(tensor): tensor for tensor in (*call.owned, *call.captured)}
        named |= {f"a tensor of shape {list(t.shape)} #{key:x}": t for key, t in others.items()}
        for name, parameter in module.named_parameters() if isinstance(module, nn.Module) else ():
            named[f"the parameter {name.removeprefix('_orig_mod.')}"] = parameter
    return {name: t for name, t in named.items() if t.requires_grad and is_leaf(t)}


def _poison_outputs(call: Call, other: Effects | None) -> None:
    """`torch.empty` may hand back the memory in which another call left the right answer."""
    made = (other.results, other.gradients) if other else ()
    plain = filter(is_plain, tensors_in(made))
    poisoned = [_poisoned(torch.empty_like(tensor)) for tensor in plain for _ in range(2)]
    del poisoned
    storages = len(by_storage(call.inputs))
    for output in tensors_in(call.kwargs.get("out")):
        if len(by_storage([*call.inputs, output])) > storages:  # or it is an input too
            _poisoned(output)


def _poisoned(tensor: Tensor) -> Tensor:
    return tensor.detach().fill_(torch.nan if tensor.is_floating_point() else 113)
