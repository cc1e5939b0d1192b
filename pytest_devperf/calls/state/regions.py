"""Stretches of memory that tensors are views of: saving, comparing, restoring and copying them."""

from collections.abc import Collection, Iterable

import torch
from torch import Tensor, nn

from ..tensors import by_storage, extent, is_leaf

_ALIGNMENT = 256  # a copy starts as far past such a boundary as its original does


class Region:
    """The part of one storage that some tensors cover."""

    def __init__(self, tensors: list[Tensor]) -> None:
        self.tensors = tensors
        starts, ends = zip(*map(extent, tensors), strict=True)
        self._start = min(starts) // _ALIGNMENT * _ALIGNMENT
        storage = tensors[0].untyped_storage()
        # Whole words where the storage has them, which compare eight times as fast.
        self.size = min(-(-max(ends) // 8) * 8, storage.nbytes()) - self._start
        # A view of its own, so that writing through it leaves autograd's version counters alone.
        self.bytes = torch.empty(0, dtype=torch.uint8, device=tensors[0].device)
        self.bytes.set_(storage, self._start, (self.size,))  # type: ignore[call-overload]

    @property
    def is_intact(self) -> bool:
        """False once its storage has been shrunk or freed."""
        return int(self.bytes.untyped_storage().nbytes()) >= int(self._start + self.size)

    def counterparts(self, memory: Tensor) -> dict[int, Tensor]:
        """Each tensor's view of a copy of the region, by the tensor's id."""
        return {id(tensor): self._counterpart(tensor, memory) for tensor in self.tensors}

    def _counterpart(self, tensor: Tensor, memory: Tensor) -> Tensor:
        with torch.inference_mode(tensor.is_inference()):
            twin = self.view(tensor, memory)
            if isinstance(tensor, nn.Parameter):
                twin = nn.Parameter(twin, tensor.requires_grad)
            twin.requires_grad_(tensor.requires_grad)
            twin.grad = tensor.grad if is_leaf(tensor) else None  # a call may read it
        vars(twin).update(vars(tensor))  # such as the marks of `torch._dynamo.mark_dynamic`
        return twin

    def view(self, tensor: Tensor, memory: Tensor) -> Tensor:
        """One of its tensors, as it would be in a copy of the region."""
        offset = (extent(tensor)[0] - self._start) // tensor.element_size()
        view = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
        view.set_(memory.untyped_storage(), offset, tensor.shape, tensor.stride())
        return view

    def differing(self, content: Tensor, skipped: Collection[int] = ()) -> list[Tensor]:
        """The tensors whose bits are no longer as in `content`, but for those with these ids."""
        tensors = (tensor for tensor in self.tensors if id(tensor) not in skipped)
        views = ((tensor, self.view(tensor, content)) for tensor in tensors)
        return [tensor for tensor, old in views if not same_bits(tensor.detach(), old)]


def regions_of(tensors: Iterable[Tensor]) -> list[Region]:
    return [Region(group) for group in by_storage(tensors)]


def same_bits(left: Tensor, right: Tensor) -> bool:
    left = left.contiguous().flatten().view(torch.uint8)
    right = right.contiguous().flatten().view(torch.uint8)
    if len(left) % 8 == left.storage_offset() % 8 == right.storage_offset() % 8 == 0:
        left = left.view(torch.int64)
        right = right.view(torch.int64)
    return torch.equal(left, right)
