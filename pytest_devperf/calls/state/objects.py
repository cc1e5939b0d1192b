"""Looking into one object: whether the walk may, and what it leads to."""

import functools
import gc
import mmap
import sys
import threading
import types
import weakref
from typing import Any

import numpy as np
from torch import nn

from ...compat.torch_internals import PRIVATE_MODULES
from ...names import file_of, is_installed
from .holders import COLLECTIONS

NO_ATTRIBUTES: dict[str, Any] = {}

# The objects of these packages have further state in native code, threads or other processes, so
# putting back only their attributes would break them. The same holds for the standard library.
_NOT_ENTERED = (
    *("_pytest.", "pluggy.", "pytest_devperf.", "pytest_benchmark.", "hypothesis.", "triton."),
    *("torch.distributed.", "torch.fx.", "torch.library.", "torch.utils.data.dataloader."),
    PRIVATE_MODULES,
)
_PLAIN_STANDARD_MODULES = {"types", "argparse", "collections"}
_DICT_VIEWS: tuple[type, ...] = types.MappingProxyType, type({}.values()), type({}.items())
_MEMOIZER = type(functools.cache(int))
_WRAPPERS = functools.partial, property, BaseException, *_DICT_VIEWS


def stood_for(value: Any, kind: type) -> Any:
    """What a proxy or a wrapper leads to, if the value is one."""
    if issubclass(kind, _WRAPPERS):
        return tuple(gc.get_referents(value))
    if kind is _MEMOIZER:  # its table is half of a native structure, so only the values count
        held = gc.get_referents(value)
        return tuple(tuple(each.values()) if type(each) is dict else each for each in held)
    if issubclass(kind, weakref.WeakKeyDictionary | weakref.WeakValueDictionary):
        return tuple(value.values())
    if issubclass(kind, weakref.ref):
        return value()
    try:
        if kind in weakref.ProxyTypes:
            return value.__repr__.__self__
        if kind is memoryview:
            return value.obj
        return object.__getattribute__(value, "__wrapped__")
    except (AttributeError, ReferenceError, RuntimeError, ValueError):  # or it is dead
        return None


def own_modules(names: list[str], space: dict[str, Any], variables: list[Any]) -> list[Any]:
    """The user's modules that a function names: as globals, variables, imports or submodules."""
    pending = [*variables, *map(space.get, names), *map(sys.modules.get, names)]
    modules = []
    while pending:
        value = pending.pop()
        if type(value) is types.ModuleType and value not in modules:
            modules.append(value)
            pending += map(vars(value).get, names)
    return [module for module in modules if not is_installed(file_of(module))]


def mapping_under(values: np.ndarray[Any, Any]) -> mmap.mmap | None:
    base: Any = values
    while isinstance(base, np.ndarray):
        base = base.base
    return base if isinstance(base, mmap.mmap) else None


def native_members(value: Any, kind: type) -> tuple[Any, ...]:
    """What an extension's object holds. Its own containers may be half of a native structure."""
    containers = dict, *COLLECTIONS
    if issubclass(kind, (*containers, tuple, nn.Module)):
        return ()
    return tuple(each for each in gc.get_referents(value) if type(each) not in containers)


@functools.cache
def is_entered(module: str | None) -> bool:
    top = str(module).partition(".")[0]
    if top in sys.stdlib_module_names:
        return top in _PLAIN_STANDARD_MODULES or not is_installed(file_of(sys.modules.get(top)))
    return not f"{module}.".startswith(_NOT_ENTERED)


def attributes_of(value: Any) -> dict[str, Any]:
    """Without the object's own say in it. A thread-local gives those of this thread."""
    base: Any = threading.local if issubclass(type(value), threading.local) else object
    try:
        attributes = base.__getattribute__(value, "__dict__")
    except AttributeError:
        return NO_ATTRIBUTES
    return attributes if isinstance(attributes, dict) else NO_ATTRIBUTES
