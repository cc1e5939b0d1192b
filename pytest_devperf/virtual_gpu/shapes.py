"""What an operator returns, by its meta kernel."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..compat.torch_operators import SEQUENCES

_META = torch.device("meta")


class ResultLayout(NamedTuple):
    """One result. `given` is its place among the tensor arguments, if it is one of them."""

    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype
    given: int | None

    @property
    def size(self) -> tuple[int, torch.dtype]:
        return math.prod(self.shape) * self.dtype.itemsize, self.dtype


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """Applies it to each leaf of nested lists and tuples. It is far quicker than a pytree."""
    if isinstance(value, SEQUENCES) and not isinstance(value, ResultLayout):
        items = [mapped(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return function(value)


def key_of(given: Any, is_in_place: bool) -> tuple[Any, ...]:
    """All that the layouts of its results, and its refusals, can depend on."""
    parts: list[Any] = [torch.get_default_dtype()]
    for value in given:
        if isinstance(value, Tensor):
            parts += value.shape, value.stride(), value.dtype, value.get_device()
        elif isinstance(value, SEQUENCES):
            parts.append(key_of(value, is_in_place))
        elif is_in_place and type(value) is float and 0 < value < 1:
            parts.append(float)  # such as a learning rate, which is another in each step
        elif type(value) is not torch._C.Generator:
            parts += type(value), value
    return tuple(parts)


def layouts_of(operator: Any, args: Any, kwargs: Any) -> Any:
    """Its results, with a `ResultLayout` for each tensor."""
    twins: list[Tensor] = []

    def twin(value: Any) -> Any:
        if isinstance(value, torch.device):
            return _META
        if isinstance(value, torch.Generator):
            return None
        if not isinstance(value, Tensor):
            return value
        if value.is_cuda or value.dim():
            value = _on_meta(value)
        twins.append(value)
        return value

    def layout(value: Any) -> Any:
        if not isinstance(value, Tensor):
            return value
        given = next((place for place, each in enumerate(twins) if each is value), None)
        return ResultLayout(tuple(value.shape), value.stride(), value.dtype, given)

    own_args = mapped(twin, args)
    own_kwargs = {name: mapped(twin, value) for name, value in kwargs.items()}
    try:
        results = _UNLIKE_CUDA.get(operator.name(), operator)(*own_args, **own_kwargs)
    except NotImplementedError:
        if operator.name() not in _WITHOUT_META_KERNEL:
            raise
        results = _WITHOUT_META_KERNEL[operator.name()](*own_args)
    return mapped(layout, results)


def _on_meta(tensor: Tensor) -> Tensor:
    twin = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=_META)
    vars(twin)["fake_device"] = tensor.device  # some meta kernels ask what it stands for
    return twin


def _attention_layer(query: Tensor, key: Tensor, *rest: Any) -> tuple[Tensor, Tensor]:
    """With the weights as they are by default, averaged over the heads."""
    return torch.empty_like(query), query.new_empty(*query.shape[:2], key.shape[1])


def _gru_cell(gates: Tensor, _: Tensor, state: Tensor, *biases: Any) -> tuple[Tensor, Tensor]:
    """With the five values for each unit that its backward pass needs."""
    return torch.empty_like(state), state.new_empty(len(state), 5 * state.shape[1])


def _gru_cell_backward(gradient: Tensor, _: Tensor, has_bias: bool) -> tuple[Tensor | None, ...]:
    batch, width = gradient.shape
    gates = [gradient.new_empty(batch, 3 * width) for _ in range(2)]
    biases = [gradient.new_empty(3 * width) if has_bias else None for _ in range(2)]
    return *gates, torch.empty_like(gradient), *biases


def _grouped_product(left: Tensor, right: Tensor, *rest: Any, **named: Any) -> Tensor:
    """Its meta kernel takes only bfloat16, and CUDA's takes any float."""
    if left.dtype != right.dtype or not left.is_floating_point():
        raise RuntimeError(f"expected two floats of one dtype, got {left.dtype} and {right.dtype}")
    halves = (_retyped(each, torch.bfloat16) for each in (left, right))
    return _retyped(torch.ops.aten._grouped_mm(*halves, *rest[:2]), left.dtype)


def _convolution(operator: Any, source: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    """Its meta kernel doesn't know that cuDNN keeps channels_last."""
    result: Tensor = operator(source, weight, *rest)
    return result.contiguous(memory_format=convolution_layout(source, weight))


def convolution_layout(source: Tensor, weight: Tensor) -> torch.memory_format:
    """It is channels_last if either is."""
    layouts = set(map(torch._prims_common.suggest_memory_format, (source, weight)))
    layouts.discard(torch.contiguous_format)
    is_possible = source.dim() == weight.dim() and source.dtype != torch.float64
    return layouts.pop() if layouts and is_possible else torch.contiguous_format


def _retyped(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return tensor.new_empty_strided(tensor.shape, tensor.stride(), dtype=dtype)


def _packed_to_four_bits(weight: Tensor, inner_tiles: int) -> Tensor:
    rows, pairs = weight.shape
    shape = rows // 8, 2 * pairs // (16 * inner_tiles), 32, inner_tiles // 2
    return weight.new_empty(shape, dtype=torch.int32)


_UNLIKE_CUDA: dict[str, Callable[..., Any]] = {
    "aten::convolution": functools.partial(_convolution, torch.ops.aten.convolution),
    "aten::_convolution": functools.partial(_convolution, torch.ops.aten._convolution),
    "aten::_grouped_mm": _grouped_product,
    "aten::_convert_weight_to_int4pack": _packed_to_four_bits,
}
_WITHOUT_META_KERNEL: dict[str, Callable[..., Any]] = {
    "aten::_thnn_fused_gru_cell": _gru_cell,
    "aten::_thnn_fused_gru_cell_backward": _gru_cell_backward,
    # Newer releases have one for these.
    "aten::_transformer_encoder_layer_fwd": lambda source, *rest: torch.empty_like(source),
    "aten::_native_multi_head_attention": _attention_layer,
}
