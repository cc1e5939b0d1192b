"""Records to builtin types and back, for files and for messages between processes.

cattrs follows the types. The hooks here say what a person may type in place of the exact form.
"""

import dataclasses
import sys
import typing
from collections.abc import Callable, Set
from typing import Any, Literal, TypeVar

import cattrs
from cattrs.cols import homogenous_tuple_structure_factory, mapping_structure_factory
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn

from ..errors import InputError, unknown

T = TypeVar("T")
_Hook = Callable[[Any, Any], Any]

_NOUNS = {str: "text", int: "a whole number", float: "a number", bool: "true or false"}

_converter = cattrs.Converter(
    unstruct_collection_overrides={tuple: list, set: list, frozenset: list}
)
encode = _converter.unstructure


def decode(kind: type[T], data: object, place: str = "") -> T:
    """Build a record from builtin types. An error names the place that doesn't fit."""
    place = place or kind.__name__
    try:
        return _converter.structure(data, kind)
    except (cattrs.BaseValidationError, ValueError) as error:
        first = cattrs.transform_error(error, place, _marked)[0]
        cause, _, path = first.partition("\0 @ ")
        raise InputError(f"{path}: {cause}") from None


def _marked(error: BaseException, kind: type | None) -> str:
    """cattrs puts the path after this text, and the mark tells the two apart."""
    if not isinstance(error, ValueError):  # such as a lack of memory, which is no fault of the data
        raise error from None
    return f"{error}\0"


def lower_keys(data: dict[str, T]) -> dict[str, T]:
    lowered: dict[str, T] = {}
    for key, value in data.items():
        name = sys.intern(key.strip().lower())
        if name in lowered:
            raise InputError(f"the key {key!r} appears twice, in different case; keep one")
        lowered[name] = value
    return lowered


def _expected(what: str, data: object) -> InputError:
    return InputError(f"expected {what}, got {data!r:.60}")


def _scalar(data: Any, kind: type) -> Any:
    """2.0 stands for 2, and nothing else is converted."""
    if type(data) is kind:
        return sys.intern(data) if isinstance(data, str) else data  # most texts recur in every case
    if kind is int and type(data) is float and data.is_integer():
        return int(data)
    if kind is float and type(data) is int:
        return data if data == float(data) else float(data)  # so that it is written back alike
    raise _expected(_NOUNS[kind], data)


def _choice(data: Any, kind: Any) -> str:
    """It may be in any letter case."""
    choices = typing.get_args(kind)
    choice = str(data).strip().lower()
    if choice not in choices:
        raise _expected(" or ".join(choices), data)
    return sys.intern(choice)


def _list_hook(kind: Any) -> _Hook:
    """An item stands for a list of one."""
    exact = homogenous_tuple_structure_factory(kind, _converter)

    def structure(data: Any, kind: Any) -> Any:
        if data is None:
            raise _expected("a list", data)
        return exact(data if isinstance(data, list) else [data], kind)

    return structure


def _mapping_hook(kind: Any) -> _Hook:
    exact = mapping_structure_factory(kind, _converter)
    return lambda data, kind: exact(_object(data), kind)


def _record_hook(kind: Any) -> _Hook:
    """Its keys may be in any letter case."""
    exact = make_dict_structure_fn(kind, _converter)
    fields = dataclasses.fields(kind)
    known = {field.name for field in fields}
    required = {f.name for f in fields if f.default is f.default_factory is dataclasses.MISSING}

    def structure(data: Any, kind: Any) -> Any:
        if not required <= _object(data).keys() <= known:
            data = _with_known_keys(data, known, required)
        return exact(data, kind)

    return structure


def _object(data: Any) -> dict[str, Any]:
    if not isinstance(data, dict):
        raise _expected("an object", data)
    return data


def _with_known_keys(data: dict[str, Any], known: Set[str], required: Set[str]) -> dict[str, Any]:
    data = lower_keys(data)
    extra = data.keys() - known
    if extra:
        raise unknown("key", min(extra), known)
    missing = required - data.keys()
    if missing:
        raise InputError(f"the key {min(missing)!r} is missing")
    return data


def _is_a(origin: Any) -> Callable[[Any], bool]:
    return lambda kind: typing.get_origin(kind) is origin


def _omits_defaults(kind: Any) -> bool:
    return hasattr(kind, "omits_defaults")


def _without_defaults(kind: Any) -> Callable[[Any], Any]:
    return make_dict_unstructure_fn(kind, _converter, _cattrs_omit_if_default=True)


def _has_its_own_form(kind: Any) -> bool:
    return hasattr(kind, "decoded")


for _kind in _NOUNS:
    _converter.register_structure_hook(_kind, _scalar)
_converter.register_structure_hook_func(_is_a(Literal), _choice)
_converter.register_structure_hook_factory(_is_a(tuple), _list_hook)
_converter.register_structure_hook_factory(_is_a(dict), _mapping_hook)
_converter.register_structure_hook_factory(dataclasses.is_dataclass, _record_hook)
_converter.register_structure_hook_func(_has_its_own_form, lambda data, kind: kind.decoded(data))
_converter.register_unstructure_hook_func(_has_its_own_form, lambda value: value.encoded())
_converter.register_unstructure_hook_factory(_omits_defaults, _without_defaults)
