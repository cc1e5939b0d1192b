"""Seeded, realistic inputs. Zeros and small integers run at another speed than real data."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor

from ..devices.context import on_host

Shape = Sequence[int]
_SELF_DRAWING = ("cpu", "cuda", "xpu", "mps", "meta")


def torch_dtype(name: str) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, "float32" if name == "tfloat32" else name)
    return dtype


class Draw:
    """Makes an operator's input tensors. On the `meta` device they have sizes but no memory."""

    def __init__(self, dtype: str, device: torch.device, seed: int = 0) -> None:
        self.dtype = torch_dtype(dtype)
        self.device = device
        # A kernel of the user's is checked again on odd seeds, whose inputs may be less regular.
        self.irregular = seed % 2 == 1
        self._sizes_only = device.type == "meta"
        # A vendor's device may have no generator, so its inputs are drawn on the host.
        self._source = device if device.type in _SELF_DRAWING else torch.device("cpu")
        generator = None if self._sizes_only else torch.Generator(self._source)
        self._generator = generator.manual_seed(seed) if generator else None

    def of(self, dtype: str) -> "Draw":
        """Goes on with the same random numbers, in another dtype."""
        other = copy.copy(self)
        other.dtype = torch_dtype(dtype)
        return other

    def normal(self, shape: Shape) -> Tensor:
        """Standard normal values; for integer dtypes, values spread over a byte's range."""
        if not self.dtype.is_floating_point:
            return self.integers(shape, -100 if self.dtype.is_signed else 0, 100, self.dtype)
        if self.dtype.itemsize == 1:  # torch draws no 8-bit floats
            return self._filled(shape, torch.bfloat16, "normal_").to(self.dtype)
        return self._filled(shape, self.dtype, "normal_")

    def uniform(self, shape: Shape, low: float, high: float) -> Tensor:
        return self._filled(shape, self.dtype, "uniform_", low, high)

    def integers(
        self, shape: Shape, low: int, high: int, dtype: torch.dtype = torch.int64
    ) -> Tensor:
        """Whole numbers from `low` up to, but without, `high`."""
        return self._filled(shape, dtype, "random_", low, high)

    def _filled(self, shape: Shape, dtype: torch.dtype, method: str, *bounds: float) -> Tensor:
        tensor = torch.empty(tuple(shape), dtype=dtype, device=self._source)
        if not self._sizes_only:
            getattr(tensor, method)(*bounds, generator=self._generator)
        return tensor.to(self.device)

    def indices(self, count: int, rows: int) -> Tensor:
        """Shuffled row numbers, which repeat no more than they must."""
        if self._sizes_only:
            return self.integers((count,), 0, rows)
        order = torch.randperm(max(count, rows), generator=self._generator, device=self._source)
        return (order[:count] % rows).to(self.device)

    def choice(self, shape: Shape, values: Sequence[float]) -> Tensor:
        if self._sizes_only:
            return self.normal(shape)
        pool = torch.tensor(values).to(self.device, self.dtype)
        return pool[self.integers(shape, 0, len(values), torch.int32)]

    def on_host(self, tensor: Tensor) -> Tensor:
        """The tensor in host memory, pinned where the device copies from pinned memory."""
        return on_host(tensor, self.device)
