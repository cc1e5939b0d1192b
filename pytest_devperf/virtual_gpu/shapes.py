"""What an operator returns, by its meta kernel. A model's layers ask the same again and again."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..compat.torch_operators import SEQUENCES

_META = torch.device("meta")
_MOST_REMEMBERED = 100_000  # a long generation has ever new shapes
_remembered: dict[Any, Any] = {}


class ResultLayout(NamedTuple):
    """One result. `given` is its place among the tensor arguments, if it is one of them."""

    shape: tuple[int, ...]
    stride: tuple[int, ...]
    dtype: torch.dtype
    given: int | None


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """Applies it to each leaf of nested lists and tuples. It is far quicker than a pytree."""
    if isinstance(value, SEQUENCES) and not isinstance(value, ResultLayout):
        items = [mapped(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return function(value)


def layouts_of(operator: Any, args: Any, kwargs: Any, is_in_place: bool) -> Any:
    """Its results, with a `Layout` for each tensor."""
    parts = _key([args, list(kwargs.items())], is_in_place)
    key = operator, torch.get_default_dtype(), parts
    if key not in _remembered:
        if len(_remembered) > _MOST_REMEMBERED:
            _remembered.clear()
        _remembered[key] = _inferred(operator, args, kwargs)
    return _remembered[key]


def _key(value: Any, is_in_place: bool) -> Any:
    if isinstance(value, Tensor):
        return value.shape, value.stride(), value.dtype, value.is_cpu
    if isinstance(value, SEQUENCES):
        return tuple([_key(item, is_in_place) for item in value])
    if type(value) is torch._C.Generator or (is_in_place and type(value) is float):
        return None  # such as a learning rate, which is another in each step
    return type(value), value


def _inferred(operator: Any, args: Any, kwargs: Any) -> Any:
    twins: list[Tensor] = []

    def twin(value: Any) -> Any:
        if isinstance(value, torch.device):
            return _META
        if isinstance(value, torch.Generator):
            return None
        if not isinstance(value, Tensor):
            return value
        if value.is_cuda or value.dim():
            value = torch.empty_strided(
                value.shape, value.stride(), dtype=value.dtype, device=_META
            )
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
        results = operator(*own_args, **own_kwargs)
    except NotImplementedError:
        if operator.name() not in _WITHOUT_META_KERNEL:
            raise
        results = _WITHOUT_META_KERNEL[operator.name()](*own_args)
    return mapped(layout, results)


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


_WITHOUT_META_KERNEL: dict[str, Callable[..., Any]] = {
    "aten::_thnn_fused_gru_cell": _gru_cell,
    "aten::_thnn_fused_gru_cell_backward": _gru_cell_backward,
    # Newer releases have one for these.
    "aten::_transformer_encoder_layer_fwd": lambda source, *rest: torch.empty_like(source),
    "aten::_native_multi_head_attention": _attention_layer,
}
