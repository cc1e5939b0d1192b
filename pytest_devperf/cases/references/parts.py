"""Taking a result of any ordinary shape apart, into the tensors and plain values to compare."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, MappingView, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...calls.state.holders import ATOMS, Slots
from ...calls.state.objects import attributes_of, is_entered


def parts_of(result: Any) -> list[Any]:
    return list(_parts(result, (), {}))


def copy_of(part: Any) -> Any:
    return part.detach().clone() if isinstance(part, Tensor) else part


def _parts(value: Any, inside: tuple[int, ...], objects: dict[int, Any]) -> Iterator[Any]:
    """A container may lie `inside` itself. Each object is taken apart once."""
    if type(value) in ATOMS:
        yield value
    elif isinstance(value, Tensor):
        yield from _plain_tensors(value)
    elif isinstance(value, np.generic):
        yield value.item()
    elif hasattr(type(value), "__array__") and np.asarray(value).dtype.kind in "biufc":
        yield torch.tensor(np.asarray(value).copy(), device="cpu")
    elif id(value) not in inside and id(value) not in objects:
        members = _items(value)
        is_container = members is not None
        if members is None and _is_open(value):
            objects[id(value)] = value
            members = [*attributes_of(value).values(), *Slots(value, "").read().values()]
        deeper = (*inside, id(value))
        parts = [part for member in members or () for part in _parts(member, deeper, objects)]
        yield from parts if is_container or _goes_by_its_parts(value, parts) else [value]


def _plain_tensors(tensor: Tensor) -> Iterable[Tensor]:
    if tensor.is_nested:
        return tensor.unbind()
    return [tensor.dequantize() if tensor.is_quantized else tensor]


def _items(value: Any) -> list[Any] | None:
    """None if it is no container."""
    if type(value) is dict:  # the order of its keys means nothing
        return [value[key] for key in sorted(value, key=str)]
    if isinstance(value, Mapping):
        return list(value.values())
    if hasattr(type(value), "__array__"):
        return [np.asarray(value).tolist()]
    if isinstance(value, Sequence | MappingView) and not isinstance(value, str | bytes):
        return list(value)  # type: ignore[arg-type]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    return None


def _is_open(value: Any) -> bool:
    return not callable(value) and is_entered(type(value).__module__)


def _has_equality(value: Any) -> bool:
    return type(value).__eq__ is not object.__eq__  # type: ignore[comparison-overlap]


def _goes_by_its_parts(value: Any, parts: list[Any]) -> bool:
    """An object's own equality stands, unless it would compare numbers without a tolerance."""
    if _has_equality(value):
        return any(isinstance(part, Tensor | float) for part in parts)
    return bool(parts)
