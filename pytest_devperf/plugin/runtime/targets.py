"""Finding a target by its name, and becoming it before the project's code can ask for a GPU."""

import contextlib
import functools
import sys

import pytest

from ...errors import InputError, unknown
from ...gc_pause import imports_frozen
from ...records.targets import CPU, TARGETS, Target
from .failures import usage_errors


def find_target(config: pytest.Config, name: str) -> Target:
    known = dict(TARGETS)
    for added in config.hook.pytest_devperf_targets():
        for target in added:
            if not isinstance(target, Target) or target.name in known:
                raise InputError("pytest_devperf_targets must return Targets with new names")
            known[target.name] = target
    if name not in known:
        raise unknown("target", name, [CPU, *known])
    return known[name]


def install_virtual_gpu(config: pytest.Config, name: str) -> None:
    with usage_errors("--devperf-target"), imports_frozen():
        from ... import virtual_gpu

        target = TARGETS.get(name) or functools.partial(find_target, config, name)
        virtual_gpu.install(target, functools.partial(_progress, config))


def _progress(config: pytest.Config, message: str) -> None:
    """pytest has no terminal yet."""
    capture = config.pluginmanager.get_plugin("capturemanager")
    with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
        print(f"devperf: {message}", file=sys.stderr, flush=True)
