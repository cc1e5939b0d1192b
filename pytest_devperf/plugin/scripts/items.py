"""A script as a pytest item."""

import contextlib
import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from ..identity import DEVICE, KEY, SOURCE, file_key
from ..runtime import Runtime
from ..workload_items import GeneratedItem
from .run import ScriptRun
from .timers import timers_replaced


def run_script(device_context: Any, request: pytest.FixtureRequest) -> None:
    __tracebackhide__ = True
    ScriptRun(request.node).run()


class ScriptFile(pytest.File):
    """One item for each device. Its cases show only as it runs."""

    def collect(self) -> Iterator[pytest.Item]:
        if not importlib.util.find_spec("triton"):
            raise self.CollectError("--devperf-script needs the triton package; install it")
        devices, here = Runtime.of(self.config).device_names, self.config.invocation_params.dir
        shown = self.path.relative_to(here) if self.path.is_relative_to(here) else self.path
        for device in devices:
            name = "script" + f"[{device}]" * (len(devices) > 1)
            item = GeneratedItem.from_parent(self, name=name, callobj=run_script)
            item.add_marker(pytest.mark.devperf)
            item.stash[DEVICE], item.stash[SOURCE] = device, f"--devperf-script={shown}"
            item.stash[KEY] = f"{file_key(self.path, self.config.rootpath)}::script"
            yield item


class Scripts:
    """Collects the scripts without importing them, and replaces Triton's timers for the run."""

    def __init__(self, runtime: Runtime) -> None:
        self._files = set(map(Path, runtime.settings.script))
        if importlib.util.find_spec("triton"):  # now, since a module may import them by name
            stack = contextlib.ExitStack()
            stack.enter_context(timers_replaced())
            runtime.config.add_cleanup(stack.close)

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makemodule(self, module_path: Path, parent: pytest.Collector) -> Any:
        is_script = module_path in self._files
        return ScriptFile.from_parent(parent, path=module_path) if is_script else None
