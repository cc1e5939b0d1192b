"""From a launch's arguments to the values of its IR's parameters."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from .buffers import KernelBuffer
from .integers import Pointer
from .memory_statements import Descriptor

_INTEGERS = {"i1": np.bool_, "i8": np.int8, "i16": np.int16, "i32": np.int32, "i64": np.int64}


class HostDescriptor(NamedTuple):
    base: KernelBuffer
    shape: tuple[int, ...]
    strides: tuple[int, ...]


Argument = KernelBuffer | HostDescriptor | int | None  # a float is None


def arguments_of(source: Any, named: Mapping[str, Any]) -> list[Argument]:
    """Those that the kernel gets at run time. `source` is Triton's `ASTSource`."""
    flat: list[Argument] = []
    for name, kind in source.signature.items():
        flat += _flattened(name, kind, named.get(name))
    return flat


def _flattened(name: str, kind: Any, value: Any) -> Iterator[Argument]:
    if isinstance(kind, tuple):
        for own_kind, item in zip(kind, value, strict=True):
            yield from _flattened(name, own_kind, item)
    elif str(kind).startswith("tensordesc"):
        yield HostDescriptor(
            KernelBuffer(name, value.base), tuple(value.shape), tuple(value.strides)
        )
    elif str(kind).startswith("*"):
        tensor = value if isinstance(value, Tensor) else getattr(value, "base", None)
        yield KernelBuffer(name, tensor if isinstance(tensor, Tensor) else None)
    elif kind != "constexpr":
        yield None if "f" in str(kind) else int(value)


def buffers_among(arguments: list[Argument]) -> list[KernelBuffer]:
    bases = (each.base if isinstance(each, HostDescriptor) else each for each in arguments)
    return [each for each in bases if isinstance(each, KernelBuffer)]


def identity_of(argument: Argument) -> Any:
    if isinstance(argument, HostDescriptor):
        return argument.base.identity, argument.shape, argument.strides
    return argument.identity if isinstance(argument, KernelBuffer) else argument


def values_of(arguments: list[Argument], parameters: list[tuple[str, str]]) -> list[Any]:
    """A descriptor takes several parameters, and which depends on the architecture."""
    kinds = [kind.strip(" ,)").partition(")")[0].strip() for _, kind in parameters]
    values: list[Any] = []
    for argument in arguments:
        if isinstance(argument, HostDescriptor):
            values += _descriptor_values(argument, kinds[len(values) :])
        else:
            values.append(_pointer(argument) if isinstance(argument, KernelBuffer) else argument)
    return [_typed(value, kind) for value, kind in zip(values, kinds, strict=True)]


def _pointer(buffer: KernelBuffer) -> Pointer:
    return Pointer(buffer, None if buffer.tensor is None else np.int64(buffer.start))


def _descriptor_values(descriptor: HostDescriptor, kinds: list[str]) -> list[Any]:
    base = _pointer(descriptor.base)
    sizes = [*descriptor.shape, *descriptor.strides]
    if "tensordesc" in kinds[0]:
        return [Descriptor(base, list(descriptor.shape), list(descriptor.strides)), *sizes]
    flags = next(place for place, kind in enumerate(kinds[1 + len(sizes) :]) if kind != "i1")
    return [base, *sizes, *[0] * flags, *sizes]


def _typed(value: Any, kind: str) -> Any:
    if type(value) is not int:
        return value
    return np.uint64(value % (1 << 64)).astype(_INTEGERS[kind]) if kind in _INTEGERS else None
