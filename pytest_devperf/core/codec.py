"""Records to builtin types and back, for files and for messages between processes."""

import dataclasses
import functools
import types
import typing
from collections.abc import Callable
from typing import Any, Literal, TypeVar

from .errors import InputError, unknown

T = TypeVar("T")
_Decoder = Callable[[Any, str], Any]


def encode(value: Any) -> Any:
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        return [encode(item) for item in value]
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items()}
    return {field.name: encode(getattr(value, field.name)) for field in dataclasses.fields(value)}


def decode(kind: type[T], data: object, place: str = "") -> T:
    """Build a record from builtin types. An error names the place that doesn't fit."""
    return typing.cast(T, _decoder(typing.cast(Any, kind))(data, place or kind.__name__))


def _require(fits: bool, expected: str, data: object, place: str) -> None:
    if not fits:
        raise InputError(f"{place}: expected {expected}, got {data!r:.60}")


@functools.cache
def _decoder(kind: Any) -> _Decoder:
    if kind is Any:
        return lambda data, place: data
    if dataclasses.is_dataclass(kind):
        return _record_decoder(kind)
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # only `X | None` is used
        present = _decoder(arguments[0])
        return lambda data, place: None if data is None else present(data, place)
    if origin is tuple:  # only `tuple[X, ...]` is used
        return functools.partial(_decode_tuple, _decoder(arguments[0]))
    if origin is dict:
        return functools.partial(_decode_dict, _decoder(arguments[1]))
    if origin is Literal:
        return functools.partial(_decode_choice, arguments)
    return functools.partial(_decode_scalar, kind)


def _decode_scalar(kind: type, data: Any, place: str) -> Any:
    whole = kind is int and type(data) is float and data.is_integer()
    widened = kind is float and type(data) is int and abs(data) < 1e300
    _require(type(data) is kind or whole or widened, f"a {kind.__name__}", data, place)
    return kind(data)


def _decode_choice(choices: tuple[str, ...], data: Any, place: str) -> Any:
    _require(data in choices, " or ".join(choices), data, place)
    return data


def _decode_tuple(item: _Decoder, data: Any, place: str) -> tuple[Any, ...]:
    _require(isinstance(data, list), "a list", data, place)
    return tuple([item(value, place) for value in data])


def _decode_dict(item: _Decoder, data: Any, place: str) -> dict[str, Any]:
    _require(isinstance(data, dict), "an object", data, place)
    return {key: item(value, f"{place}.{key}") for key, value in data.items()}


def _record_decoder(kind: Any) -> _Decoder:
    fields = {name: _decoder(hint) for name, hint in typing.get_type_hints(kind).items()}
    required = {
        field.name
        for field in dataclasses.fields(kind)
        if field.default is field.default_factory is dataclasses.MISSING
    }

    def decode_record(data: Any, place: str) -> Any:
        _require(isinstance(data, dict), "an object", data, place)
        if extra := data.keys() - fields.keys():
            raise InputError(f"{place}: {unknown('key', min(extra), fields)}")
        if missing := required - data.keys():
            raise InputError(f"{place}: the key {min(missing)!r} is missing")
        values = {name: fields[name](value, f"{place}.{name}") for name, value in data.items()}
        try:
            return kind(**values)
        except ValueError as error:
            raise InputError(f"{place}: {error}") from None

    return decode_record
