"""Naming a script's case after what it measures, so that its place in the script doesn't matter."""

import dis
from collections.abc import Iterator
from types import FunctionType
from typing import Any

import torch
from torch import Tensor

from ....calls.call import Call
from ....names import name_of
from ....records.dtypes import respelt
from ....units import MOST_NAMED


def described(call: Call, reached: list[Tensor]) -> str:
    """Such as `full.fused[128x512-float16-provider=liger]`."""
    functions = list(_wrappers(call.fn, []))
    tensors = call.inputs or reached
    shapes = ["x".join(map(str, tensor.shape)) for tensor in tensors]
    dtypes = [respelt(t.dtype) for t in tensors if t.dtype != torch.float32]
    given = [("", value) for value in call.args] + list(call.kwargs.items())
    variables = [pair for fn in functions for pair in _variables(fn).items()]
    settings = [_setting(name, value) for name, value in (*given, *variables)]
    details = [*_unique(shapes)[:MOST_NAMED], *_unique([*dtypes, *settings])]
    name = ".".join(_unique(_callees(call.fn, functions))) or name_of(call.fn)
    return f"{name}[{'-'.join(details)}]" if details else name


def _wrappers(fn: Any, seen: list[Any]) -> Iterator[FunctionType]:
    """The lambdas and inner functions through which it gets to the code that it measures."""
    if _is_wrapper(fn) and fn not in seen:
        seen.append(fn)
        yield fn
        for value in _variables(fn).values():
            yield from _wrappers(value, seen)


def _is_wrapper(value: Any) -> bool:
    return type(value) is FunctionType and "<" in value.__qualname__


def _variables(fn: FunctionType) -> dict[str, Any]:
    """Those that it takes from outside, and doesn't assign."""
    code = fn.__code__
    variables = {}
    for name, cell in zip(code.co_freevars, fn.__closure__ or (), strict=True):
        try:
            variables[name] = cell.cell_contents
        except ValueError:  # it has no value yet
            continue
    defaults = fn.__defaults__ or ()
    with_default = code.co_varnames[code.co_argcount - len(defaults) : code.co_argcount]
    variables.update(zip(with_default, defaults, strict=True))
    variables |= {name: fn.__globals__[name] for name in code.co_names if name in fn.__globals__}
    assigned = {step.argval for step in dis.get_instructions(fn) if "STORE" in step.opname}
    return {name: value for name, value in variables.items() if name not in assigned}


def _callees(measured: Any, wrappers: list[FunctionType]) -> list[str]:
    """A lambda has no name, so the attributes that it uses stand for it."""
    names = [] if name_of(measured) == "lambda" else [name_of(measured)]
    for fn in wrappers:
        names += [name_of(value) for value in _variables(fn).values() if callable(value)]
        if name_of(fn) == "lambda":
            names += [name for name in fn.__code__.co_names if name not in fn.__globals__]
    return [name for name in names if name != "lambda"]


def _setting(name: str, value: Any) -> str:
    if not isinstance(value, str | int | torch.dtype):
        return ""
    text = respelt(value) if isinstance(value, torch.dtype) else f"{value!s:.40}"
    return f"{name}={text}" if name else text


def _unique(names: list[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, names)))
