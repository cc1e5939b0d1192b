"""Keeping native extensions from running on the virtual GPU. They would call a driver, or crash."""

import ctypes
import functools
import importlib.machinery
import mmap
import sys
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..compat.torch_operators import tensors_among
from ..errors import CannotRun
from . import native

_HAS_DEVICE_CODE = b".nv_fatbin", b".hip_fatbin"  # the sections in which compilers put it
_SEARCHED = 1 << 20  # bytes at the end of a library, where its sections are named
_TRUSTED = "torch", "triton"  # whose GPU code is replaced further down
_CURE = (
    "it is native code. Make it an operator with torch.library.custom_op, give that its shapes "
    "with register_fake, and its FLOPs with torch.utils.flop_counter.register_flop_formula"
)


class NativeCode(CannotRun):
    """Inside an operator that has a fake, it means that the fake must stand in."""


def guard_native_code() -> None:
    loader: Any = importlib.machinery.ExtensionFileLoader
    execute = loader.exec_module

    def exec_module(self: Any, module: types.ModuleType) -> None:
        execute(self, module)
        _guard_module(module)

    loader.exec_module = exec_module
    for module in list(sys.modules.values()):
        if isinstance(getattr(module, "__dict__", {}).get("__loader__"), loader):
            _guard_module(module)
    _guard_ctypes()


def _guard_module(module: types.ModuleType) -> None:
    if module.__name__.partition(".")[0] in _TRUSTED or not _has_device_code(module.__file__):
        return
    for name, value in list(vars(module).items()):
        if type(value) is types.BuiltinFunctionType:
            setattr(module, name, _guarded(value, f"{module.__name__}.{name}"))


def _has_device_code(file: str | None) -> bool:
    if not file:
        return False
    with (
        Path(file).open("rb") as library,
        mmap.mmap(library.fileno(), 0, prot=mmap.PROT_READ) as view,
    ):
        start = max(len(view) - _SEARCHED, 0)
        return any(view.find(section, start) >= 0 for section in _HAS_DEVICE_CODE)


def _guarded(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """What only asks for a version or a setting still runs."""

    @functools.wraps(function)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        given = [*args, *kwargs.values()]
        if any(each.is_cuda for each in tensors_among(given)) or any(map(_points_to_it, given)):
            raise NativeCode(name, _CURE)
        return function(*args, **kwargs)

    return guarded


def _guard_ctypes() -> None:
    """A function of a library that is loaded from now on gets no address on the virtual GPU."""
    library_type: Any = ctypes.CDLL
    load = library_type.__init__

    @functools.wraps(load)
    def __init__(library: Any, *args: Any, **kwargs: Any) -> None:
        load(library, *args, **kwargs)
        plain = library._FuncPtr

        def call(function: Any, *arguments: Any) -> Any:
            if any(map(_points_to_it, arguments)):
                raise NativeCode(function.__name__, _CURE)
            return plain.__call__(function, *arguments)

        members = {"_flags_": plain._flags_, "_restype_": plain._restype_, "__call__": call}
        library._FuncPtr = type(plain)("_FuncPtr", (plain,), members)

    library_type.__init__ = __init__


def _points_to_it(argument: Any) -> bool:
    address = argument.value if isinstance(argument, ctypes.c_void_p) else argument
    return (
        type(address) is int
        and 0 < address < 1 << 63
        and bool(native.call("size_of_block_at", address))
    )
