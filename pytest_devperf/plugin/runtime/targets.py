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
    """A project's own target replaces a built-in one of its name, which may be younger."""
    own: dict[str, Target] = {}
    for added in config.hook.pytest_devperf_targets():
        for target in added:
            if not isinstance(target, Target) or target.name in own:
                raise InputError("pytest_devperf_targets must return Targets with distinct names")
            own[target.name] = target
    known = TARGETS | own
    if name not in known:
        raise unknown("target", name, [CPU, *known])
    return known[name]


def adopt(target: Target) -> None:
    """The virtual GPU was installed before any conftest could replace its target."""
    from ... import virtual_gpu

    if virtual_gpu.is_installed() and virtual_gpu.target().name == target.name:
        virtual_gpu.choose(target)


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
