"""Describing the code behind a case, so that two processes can tell whether they run the same."""

import dataclasses
import enum
import functools
import hashlib
from collections.abc import Mapping, Set

import pytest
import torch

from ...units import shortened

_DEPTH = 4  # ends the walk of an object that holds itself
_VALUES = str | int | float | enum.Enum | torch.dtype | None


def fingerprint(item: pytest.Item, code: object) -> str:
    """The callables, and the test's parameters that its id names only by their position."""
    parts = [] if code is None else [_described(code)]
    spec = getattr(item, "callspec", None)
    if spec:
        for name, value in sorted(spec.params.items()):
            if f"{name}{spec.indices[name]}" in spec.id:
                parts.append(f"{name}={digest(value)}")
    return shortened(" ".join(parts))


def digest(value: object) -> str:
    """Stands for a parameter outside this process, since its value may be a secret."""
    text = _described(value).encode(errors="backslashreplace")
    return hashlib.sha256(text).hexdigest()[:12]


def _described(value: object, depth: int = _DEPTH) -> str:
    """It leaves out what differs between processes by itself: addresses and a set's order."""
    inner = functools.partial(_described, depth=depth - 1)
    if isinstance(value, _VALUES):
        return repr(value)
    if depth and isinstance(value, functools.partial):
        return inner(value.func)  # its arguments may hold a temporary path or a handle
    if depth and dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
        return type(value).__name__ + ("" if callable(value) else inner(fields))
    if depth and isinstance(value, Mapping | Set | list | tuple):
        items = list(map(inner, value.items() if isinstance(value, Mapping) else value))
        return f"({', '.join(items if isinstance(value, list | tuple) else sorted(items))})"
    name = str(getattr(value, "__name__", type(value).__name__))
    code = getattr(value, "__code__", None)
    return f"{name} at line {code.co_firstlineno}" if name == "<lambda>" and code else name
