"""Importing torch before a worker knows whose code it will run."""

import importlib
import os
import sys

from ...names import file_of, is_installed


def preload(name: str) -> bool:
    """False if the import may have run a project's own code."""
    before = set(sys.modules)
    importlib.import_module(name)
    files = (file_of(module) for name, module in list(sys.modules.items()) if name not in before)
    return all(map(is_installed, filter(os.path.isabs, files)))
