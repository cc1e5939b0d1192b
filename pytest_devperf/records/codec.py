"""Records to builtin types and back, for files and for messages between processes."""

import dataclasses
import functools
import sys
import types
import typing
from collections.abc import Callable, Set
from typing import Any, Literal, TypeVar

from ..errors import InputError, unknown

T = TypeVar("T")
_Decoder = Callable[[Any], Any]

_PLAIN = frozenset({str, int, float, bool, type(None)})
_NOUNS = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}


def encode(value: Any) -> Any:
    names = _field_names(type(value))  # type: ignore[arg-type]
    if names is not None:
        value = {name: getattr(value, name) for name in names}
    if isinstance(value, dict):
        return {key: item if type(item) in _PLAIN else encode(item) for key, item in value.items()}
    if value is None or isinstance(value, str | int | float):
        return value
    if hasattr(value, "encoded"):  # the class defines its own encoding
        return value.encoded()
    return [item if type(item) in _PLAIN else encode(item) for item in value]


def fields_of(record: Any) -> Any:
    """One level of `encode`. As the `default` of a JSON encoder, it is twice as quick."""
    names = _field_names(type(record))  # type: ignore[arg-type]
    if names is not None:
        return {name: getattr(record, name) for name in names}
    return encode(record)


@functools.cache
def _field_names(kind: type) -> tuple[str, ...] | None:
    is_record = dataclasses.is_dataclass(kind)
    return tuple(field.name for field in dataclasses.fields(kind)) if is_record else None


def decode(kind: type[T], data: object, place: str = "") -> T:
    """Build a record from builtin types. An error names the place that doesn't fit.

    It accepts keys and choices in any letter case, 2.0 for 2, and an item for a list of one.
    """
    try:
        return typing.cast(T, _decoder(typing.cast(Any, kind))(data))
    except _Misfit as misfit:
        raise InputError(f"{place or kind.__name__}{misfit.place}: {misfit}") from None


class _Misfit(Exception):
    place = ""  # each enclosing decoder prepends its key, so valid data builds no path


def _expected(what: str, data: object) -> _Misfit:
    return _Misfit(f"expected {what}, got {data!r:.60}")


@functools.cache
def _decoder(kind: Any) -> _Decoder:
    if kind is Any:
        return lambda data: data
    if dataclasses.is_dataclass(kind):
        return _record_decoder(kind)
    if hasattr(kind, "decoded"):
        return functools.partial(_decode_own_form, kind)
    origin = typing.get_origin(kind)
    arguments = typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # only `X | None` is used
        present = _decoder(arguments[0])
        return lambda data: None if data is None else present(data)
    if origin is tuple:  # only `tuple[X, ...]` is used
        return functools.partial(_decode_tuple, _decoder(arguments[0]))
    if origin is dict:
        return functools.partial(_decode_dict, _decoder(arguments[1]))
    if origin is Literal:
        return functools.partial(_decode_choice, arguments)
    if kind is float:  # a fast path, as floats are most of a large file
        return lambda data: data if type(data) is float else _decode_scalar(float, data)
    return functools.partial(_decode_scalar, kind)


def _decode_own_form(kind: Any, data: Any) -> Any:
    try:
        return kind.decoded(data)
    except ValueError as error:
        raise _Misfit(error) from None


def _decode_scalar(kind: type, data: Any) -> Any:
    if type(data) is kind:
        return sys.intern(data) if isinstance(data, str) else data  # most texts recur in every case
    if kind is int and type(data) is float and data.is_integer():
        return int(data)
    if kind is float and type(data) is int:
        return data if data == float(data) else float(data)  # so that it is written back alike
    raise _expected(_NOUNS[kind], data)


def _decode_choice(choices: tuple[str, ...], data: Any) -> Any:
    choice = str(data).strip().lower()
    if choice not in choices:
        raise _expected(" or ".join(choices), data)
    return sys.intern(choice)


def _decode_tuple(item: _Decoder, data: Any) -> tuple[Any, ...]:
    if data is None:
        raise _expected("a list", data)
    return tuple(map(item, data if isinstance(data, list) else [data]))


def _decode_dict(item: _Decoder, data: Any) -> dict[str, Any]:
    if not isinstance(data, dict):
        raise _expected("an object", data)
    values = {}
    for key, value in data.items():
        try:
            values[sys.intern(key)] = item(value)
        except _Misfit as misfit:
            misfit.place = f".{key}{misfit.place}"
            raise
    return values


def _record_decoder(kind: Any) -> _Decoder:
    fields = {name: _decoder(hint) for name, hint in typing.get_type_hints(kind).items()}
    declared = dataclasses.fields(kind)
    missing = dataclasses.MISSING
    required = {f.name for f in declared if f.default is f.default_factory is missing}

    def decode_record(data: Any) -> Any:
        if not isinstance(data, dict):
            raise _expected("an object", data)
        name = ""
        try:
            if not required <= data.keys() <= fields.keys():
                data = _with_known_keys(data, fields.keys(), required)
            values = {}
            for name, value in data.items():
                values[name] = fields[name](value)
            return kind(**values)
        except _Misfit as misfit:
            misfit.place = f".{name}{misfit.place}"
            raise
        except ValueError as error:
            raise _Misfit(error) from None

    return decode_record


def _with_known_keys(data: dict[str, Any], known: Set[str], required: Set[str]) -> dict[str, Any]:
    data = lower_keys(data)
    extra = data.keys() - known
    if extra:
        raise unknown("key", min(extra), known)
    missing = required - data.keys()
    if missing:
        raise InputError(f"the key {min(missing)!r} is missing")
    return data


def lower_keys(data: dict[str, T]) -> dict[str, T]:
    lowered: dict[str, T] = {}
    for key, value in data.items():
        name = sys.intern(key.strip().lower())
        if name in lowered:
            raise InputError(f"the key {key!r} appears twice, in different case; keep one")
        lowered[name] = value
    return lowered
