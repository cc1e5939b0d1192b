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
        self._is_asking = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in self.adapters or self._is_asking:
            return None
        self._is_asking = True  # other finders may ask all the rest in turn, as this one does
        try:
            found = (finder.find_spec(name, path, target) for finder in sys.meta_path)
            spec = next(filter(None, found), None)
        finally:
            self._is_asking = False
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
    if sys.modules.get(name):
        adapt(sys.modules[name])
        return
    _finder.adapters.setdefault(name, []).append(adapt)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
