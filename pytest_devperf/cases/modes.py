"""Turning a forward call into its backward pass, or into both passes."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import virtual_gpu
from ..calls.call import Call
from ..calls.conditions import Conditions
from ..calls.first_call import FirstCall
from ..calls.footprint import bytes_beside
from ..calls.state.snapshot import undone
from ..calls.tensors import graph_leaves, tensors_in
from ..compat.torch_internals import tree_map
from ..errors import CaseError


class Passes(NamedTuple):
    """A case's first calls. In forward mode they are one and the same."""

    forward: FirstCall  # its value goes back to the test
    timed: FirstCall
    cotangents: Sequence[Tensor] = ()

    @property
    def gradients(self) -> list[Tensor]:
        leaves = self.timed.state.differentiated
        return [leaf.grad for leaf in leaves if leaf.grad is not None]


@contextlib.contextmanager
def first_calls(call: Call, conditions: Conditions) -> Iterator[Passes]:
    """On exit all is as after one forward call, with no gradient added."""
    mode = conditions.options.timed
    if mode == "forward":
        first = FirstCall(call, conditions)
        yield Passes(first, first)
        return
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.enable_grad())
        if conditions.options.graph:  # gradients accumulate on the stream of the first call
            stack.enter_context(conditions.device.on_the_graphs_stream())
        call = differentiable(call)
        forward = FirstCall(call, conditions)
        outputs = require_differentiable(forward.outputs)
        cotangents = cotangents_for(outputs)
        leaves = leaves_of(outputs)
        graph_bytes = bytes_beside([*forward.reach.tensors, *cotangents]) - forward.unreached_bytes
        with forward.repeatable(), gradients_cleared(leaves):
            forward.state.changes.undo()
            make = _backward_call if mode == "backward" else _full_call
            timed = FirstCall(make(forward, cotangents, leaves), conditions)
            timed.unreached_bytes = max(timed.unreached_bytes - graph_bytes, 0)  # only we hold it
            if mode == "full":  # the forward call has done some of the compiling
                timed.seconds += forward.seconds
            yield Passes(forward, timed, cotangents)


def run_untimed(call: Call, conditions: Conditions) -> Any:
    """Each pass once. Afterwards all is as after one forward call, whose graph is still whole."""
    with contextlib.ExitStack() as stack:
        if conditions.options.timed != "forward":
            stack.enter_context(torch.enable_grad())
            call = differentiable(call)
            with undone(call, conditions.device):
                call.prepare()
                outputs = require_differentiable(call.invoke())
                with gradients_cleared(leaves_of(outputs)):
                    torch.autograd.backward(outputs, cotangents_for(outputs))
        call.prepare()
        value = call.invoke()
    conditions.device.streams.synchronize()
    return value


def differentiable(call: Call) -> Call:
    """The call on arguments that end a backward pass. If nothing asks for gradients, all do."""
    asked = any(t.requires_grad for t in (*call.arguments, *call.owned, *call.captured))
    twins = {
        id(tensor): tensor.detach().requires_grad_()
        for tensor in call.arguments
        if (tensor.grad_fn if asked else tensor.is_floating_point() or tensor.is_complex())
    }
    return with_arguments(call, twins) if twins else call


def with_arguments(call: Call, twins: dict[int, Tensor]) -> Call:
    """`twins` replace the tensors that have these ids."""
    args, kwargs = tree_map(lambda value: twins.get(id(value), value), (call.args, call.kwargs))
    return replace(call, args=args, kwargs=kwargs)


def with_gradients(value: Any) -> list[Tensor]:
    return [tensor for tensor in tensors_in(value) if tensor.requires_grad]


def require_differentiable(value: Any) -> list[Tensor]:
    outputs = with_gradients(value)
    if outputs:
        return outputs
    raise CaseError(
        "it returns no tensor that requires a gradient, so it has no backward pass. Return the "
        'output or the loss, and leave the call of backward() to us; or use mode="forward"'
    )


def leaves_of(outputs: list[Tensor]) -> list[Tensor]:
    return [*graph_leaves(outputs), *(output for output in outputs if output.is_leaf)]


def cotangents_for(outputs: Sequence[Tensor]) -> list[Tensor]:
    """Random, since ones give a softmax or a normalization no gradient, right or wrong."""

    def seeded(output: Tensor) -> Tensor:
        if virtual_gpu.is_blank(output):
            return torch.empty_like(output, requires_grad=False)
        generator = torch.Generator(device="cpu").manual_seed(0)
        # Rounded, so that a reference in a wider dtype gets the same values.
        values = torch.randn(output.shape, generator=generator, device="cpu").bfloat16()
        return torch.empty_like(output, requires_grad=False).copy_(values)

    return [seeded(output) if output.dim() else torch.ones_like(output) for output in outputs]


@contextlib.contextmanager
def gradients_cleared(leaves: Sequence[Tensor]) -> Iterator[None]:
    before = [leaf.grad for leaf in leaves]
    for leaf in leaves:
        leaf.grad = None
    try:
        yield
    finally:
        for leaf, gradient in zip(leaves, before, strict=True):
            leaf.grad = gradient


def _backward_call(forward: FirstCall, cotangents: list[Tensor], leaves: list[Tensor]) -> Call:
    call = forward.call
    if forward.conditions.options.graph:
        raise CaseError('a graph can\'t hold a backward pass alone; use mode="full"')
    backward = _Backward(forward)
    uses = call.fn, call.args, call.kwargs, call.also_uses, leaves
    return Call(backward, (cotangents,), setup=backward.run_forward, also_uses=uses, wraps=call.fn)


def _full_call(forward: FirstCall, cotangents: list[Tensor], leaves: list[Tensor]) -> Call:
    call = forward.call
    given = set(map(id, forward.call.arguments))
    uses = call.fn, call.also_uses, [leaf for leaf in leaves if id(leaf) not in given]
    return Call(_Full(call.fn), (cotangents, *call.args), call.kwargs, call.setup, uses, call.fn)


class _Backward:
    """Each pass gets a graph of its own: a kernel may overwrite what its forward pass saved."""

    __slots__ = "_forward", "_outputs"  # which keeps them from being taken for the call's state

    def __init__(self, forward: FirstCall) -> None:
        self._forward = forward
        self._outputs: list[Tensor] = []

    def run_forward(self) -> None:
        forward = self._forward
        forward.state.changes.undo()
        forward.call.prepare()
        self._outputs = with_gradients(forward.finish(forward.call.invoke()))

    def __call__(self, cotangents: list[Tensor]) -> None:
        torch.autograd.backward(self._outputs, cotangents)


class _Full:
    __slots__ = ("_fn",)

    def __init__(self, fn: Callable[..., Any]) -> None:
        self._fn = fn

    def __call__(self, cotangents: list[Tensor], /, *args: Any, **kwargs: Any) -> list[Tensor]:
        outputs = with_gradients(self._fn(*args, **kwargs))
        torch.autograd.backward(outputs, cotangents)
        return [output.detach() for output in outputs]
