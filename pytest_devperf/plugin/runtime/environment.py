"""The environment that pytest was started with, before the project's imports could change it."""

import json
import os
import sys
import weakref
from pathlib import Path

import pytest

from ...compat import pytest_internals

WORKER_INPUT = "devperf_environment"  # the key under which xdist's workers get it

_AT_EXEC = Path("/proc/self/environ")
_by_run: weakref.WeakKeyDictionary[pytest.PytestPluginManager, dict[str, str]]
_by_run = weakref.WeakKeyDictionary()
_paths: weakref.WeakKeyDictionary[pytest.PytestPluginManager, tuple[str, ...]]
_paths = weakref.WeakKeyDictionary()


def remember(manager: pytest.PytestPluginManager) -> None:
    """To be called as soon as the plugin is loaded."""
    _paths[manager] = tuple(map(os.path.abspath, sys.path))
    if pytest_internals.is_the_main_program() and not _by_run and _AT_EXEC.exists():
        # A plugin of the project's may have been loaded before this one.
        entries = os.fsdecode(_AT_EXEC.read_bytes()).split("\0")
        _by_run[manager] = dict(entry.split("=", 1) for entry in entries if "=" in entry)
    else:
        _by_run[manager] = dict(os.environ)


def initial_environment(config: pytest.Config) -> dict[str, str]:
    given = getattr(config, "workerinput", {}).get(WORKER_INPUT)
    if given:
        return dict(json.loads(given))
    return _by_run[config.pluginmanager]


def initial_path(config: pytest.Config) -> tuple[str, ...]:
    """`sys.path` before any conftest has added to it."""
    return _paths[config.pluginmanager]
