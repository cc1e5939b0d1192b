"""Telling where the steps of any training loop end."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from .. import virtual_gpu
from ..calls.tensors import graph_leaves, is_plain, tensors_in
from ..compat.torch_operators import modes_suspended

_COMPARED = 4096  # of a parameter's elements


class StepEnds:
    """A step ends when each optimizer has stepped, but for one that another has overtaken.

    With no optimizer of torch's, it ends at the first backward pass after its weights have changed.
    """

    def __init__(self, ended: Callable[[], None]) -> None:
        self._ended = ended
        self.optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self.backward_passes = 0
        self.parameters: list[Tensor] = []  # of the last backward pass, if there is no optimizer
        self._stepped: weakref.WeakSet[Any] = weakref.WeakSet()  # since the last end
        self._idle: weakref.WeakSet[Any] = weakref.WeakSet()  # a whole step has passed without them
        self._state: object = None  # of the largest of those parameters

    def after_step(self, optimizer: Any, *arguments: Any) -> None:
        self.optimizers.add(optimizer)
        self._idle.discard(optimizer)
        is_repeated = optimizer in self._stepped
        self._stepped.add(optimizer)
        done = set(map(id, _parameters_of(self._stepped)))
        waiting = [each for each in self.optimizers if _trains_others(each, done)]
        if is_repeated:
            self._idle.update(waiting)
        if all(each in self._idle for each in waiting):
            self._stepped.clear()
            self._ended()

    def before_backward(self, outputs: Any) -> None:
        self.backward_passes += 1
        if self.optimizers:
            return
        leaves = graph_leaves(tensors_in(outputs))
        leaves = [each for each in leaves if isinstance(each, nn.Parameter)] or leaves
        # Two losses may have other parameters, so it is those of the last pass that tell.
        earlier = self._state
        has_changed = bool(self.parameters) and _state_of(self.parameters) != earlier
        is_replaced = self.parameters and _are_replaced(self.parameters, leaves)
        self.parameters = leaves
        self._state = _state_of(leaves) if leaves else None
        if has_changed or is_replaced:
            self._ended()


def _parameters_of(optimizers: Iterable[Any]) -> Iterator[Tensor]:
    for optimizer in optimizers:
        for group in getattr(optimizer, "param_groups", ()):
            yield from group["params"]


def _trains_others(optimizer: Any, done: set[int]) -> bool:
    others = (each for each in _parameters_of([optimizer]) if id(each) not in done)
    return any(each.requires_grad for each in others)


def _are_replaced(before: list[Tensor], now: list[Tensor]) -> bool:
    """A functional loop makes new ones of the same shapes."""
    is_alike = sorted(each.shape for each in before) == sorted(each.shape for each in now)
    return is_alike and set(map(id, before)).isdisjoint(map(id, now))


def _state_of(parameters: list[Tensor]) -> object:
    """It differs after a write, even one through `.data`."""
    largest = max(parameters, key=Tensor.numel)
    with modes_suspended(), torch.no_grad():
        if not is_plain(largest):
            return virtual_gpu.writes_to(largest.to_local()) if hasattr(largest, "to_local") else 0
        if largest.is_cuda:
            return largest.data_ptr(), virtual_gpu.writes_to(largest)
        return largest.data_ptr(), largest.flatten()[:: largest.numel() // _COMPARED + 1].tolist()
