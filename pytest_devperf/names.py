"""What a function's code refers to, and whose code it is."""

import functools
import inspect
import os
import re
import sysconfig
from collections.abc import Callable
from pathlib import Path
from types import CodeType, FunctionType, ModuleType

_OWN = "pytest_devperf."  # which is no installed package where it is being developed
STANDARD_LIBRARY = sysconfig.get_path("stdlib") + os.sep
PACKAGE_FOLDERS = frozenset({"site-packages", "dist-packages"})


def names_in(code: CodeType) -> list[str]:
    """The globals and attributes that it names, also in its lambdas and comprehensions."""
    inner = (names_in(value) for value in code.co_consts if isinstance(value, CodeType))
    return list(dict.fromkeys([*code.co_names, *(name for names in inner for name in names)]))


@functools.cache
def is_installed(file: str | None) -> bool:
    """Whether the file belongs to Python or an installed package, and not to the user's project."""
    if not file or file.startswith("<frozen"):
        return True
    standard = file.startswith(STANDARD_LIBRARY)
    return standard or not PACKAGE_FOLDERS.isdisjoint(Path(file).parts)


def mentions(value: object, name: str, depth: int = 4) -> bool:
    """Whether a function of the user's names this, itself or through the helpers that it calls."""
    fn = inspect.unwrap(value.__func__ if inspect.ismethod(value) else value)  # type: ignore[arg-type]
    return inspect.isfunction(fn) and _mentions(fn, name, depth)


@functools.lru_cache(4096)
def _mentions(fn: FunctionType, name: str, depth: int) -> bool:
    if not depth or is_installed(fn.__code__.co_filename) or str(fn.__module__).startswith(_OWN):
        return False
    names = names_in(fn.__code__)
    owner = fn.__qualname__.partition(".")[0]  # its class, if it is a method
    named = [fn.__globals__.get(each) for each in (*names, owner)]
    spaces = [vars(each) for each in named if issubclass(type(each), ModuleType | type)]
    named += (space.get(each) for space in spaces for each in names)
    helpers = (each for each in named if type(each) is FunctionType)
    return name in names or any(mentions(helper, name, depth - 1) for helper in helpers)


def file_of(module: object) -> str:
    file = getattr(module, "__dict__", {}).get("__file__")  # getattr would load a lazy module
    return file if isinstance(file, str) else ""


def name_of(fn: object) -> str:
    name = str(getattr(fn, "__name__", type(fn).__name__))
    return "lambda" if name == "<lambda>" else name


def parameter_names(fn: Callable[..., object]) -> set[str]:
    try:
        return set(inspect.signature(fn).parameters)
    except (TypeError, ValueError):  # torch's own functions have no signature
        return set()


def package_name(name: str | None) -> str:
    """In the one spelling by which installers compare it."""
    return re.sub(r"[-_.]+", "-", name or "").lower()
