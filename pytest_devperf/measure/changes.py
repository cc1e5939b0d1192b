"""What a call does to the caller's tensors, and how to undo it."""

import contextlib
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from ..torch_compat import version_of
from .regions import Region, regions_of


def _gradient_state(tensor: Tensor) -> tuple[int, int] | None:
    return None if tensor.grad is None else (id(tensor.grad), version_of(tensor.grad))


class Changes:
    """Saves the tensors before the first call, and compares them after it."""

    def __init__(self, tensors: Sequence[Tensor]) -> None:
        distinct = list({id(tensor): tensor for tensor in tensors}.values())
        self._leaves = [tensor for tensor in distinct if tensor.requires_grad and tensor.is_leaf]
        self._gradients = [(leaf.grad, _gradient_state(leaf)) for leaf in self._leaves]
        self._versions = {id(tensor): version_of(tensor) for tensor in distinct}
        self._layouts = [(t, (t.shape, t.stride())) for t in distinct if _has_layout(t)]
        self.regions = regions_of(distinct)
        self._before = {region: region.bytes.clone() for region in self.regions}
        self._cleared = {id(leaf) for leaf in self._leaves if leaf.grad is None}
        self.written: list[Tensor] = []
        self.differentiated: list[Tensor] = []  # leaves whose `.grad` the call changes
        self.reshaped = False

    def first_call_ended(self) -> None:
        self.reshaped = any((t.shape, t.stride()) != layout for t, layout in self._layouts)
        for region in self.regions:
            # Both are needed: a custom kernel bumps no version, and a write may change no bit.
            bumped = [t for t in region.tensors if version_of(t) != self._versions[id(t)]]
            written = bumped if self.reshaped else region.differing(self._before[region]) or bumped
            self.written += written
            if not written:
                del self._before[region]
        states = zip(self._leaves, self._gradients, strict=True)
        self.differentiated = [leaf for leaf, (_, old) in states if _gradient_state(leaf) != old]

    def changes(self, region: Region) -> bool:
        return region in self._before

    def content(self, region: Region) -> Tensor:
        """The region's bytes as they were before the first call."""
        return self._before.get(region, region.bytes)

    def reset_gradient(self, leaf: Tensor, original: Tensor) -> None:
        """Give a leaf, or a copy of one, the kind of `.grad` that the first call met."""
        if id(original) in self._cleared:
            leaf.grad = None
        elif leaf.grad is None:
            leaf.grad = torch.zeros_like(leaf)
        else:
            leaf.grad.zero_()

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """On exit, restore the tensors to how the first call left them."""
        contents = {region: region.bytes.clone() for region in self._before}
        gradients = [leaf.grad for leaf in self._leaves]
        for leaf in self.differentiated:  # further calls add to a stand-in
            leaf.grad = None if leaf.grad is None else leaf.grad.clone()
        try:
            yield
        finally:
            for region, content in contents.items():
                region.bytes.copy_(content)
            for leaf, gradient in zip(self._leaves, gradients, strict=True):
                leaf.grad = gradient


def _has_layout(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not tensor.is_nested and tensor.numel() > 0
