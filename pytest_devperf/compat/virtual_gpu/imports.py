"""Adapting a module as soon as something imports it. Most runs need neither compiler."""

import importlib.abc
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Adapter = Callable[[Any], object]


class _Finder(importlib.abc.MetaPathFinder):
    def __init__(self) -> None:
        self.adapters: dict[str, list[Adapter]] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self.adapters:
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if spec and spec.loader:
            loader: Any = spec.loader
            execute = loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                for adapt in self.adapters.pop(module.__name__, ()):
                    adapt(module)

            loader.exec_module = exec_module
        return spec


_finder = _Finder()


def when_imported(name: str, adapt: Adapter) -> None:
    if name in sys.modules:
        adapt(sys.modules[name])
        return
    _finder.adapters.setdefault(name, []).append(adapt)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
