"""A script as a pytest item."""

import contextlib
import importlib.util
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from ....ops.workloads.script_files import times_something
from ...runtime.identity import DEVICE, KEY, SOURCE, file_key
from ...runtime.runtime import Runtime
from ..workloads import GeneratedItem
from .outputs import writes_undone
from .run import ScriptRun
from .timers import timers_replaced


def run_script(device_context: Any, request: pytest.FixtureRequest) -> None:
    __tracebackhide__ = True
    item = request.node
    if Runtime.of(item.config).serving:
        with writes_undone(item):
            ScriptRun(item).run()
    else:
        ScriptRun(item).run()


class ScriptFile(pytest.File):
    """One item for each device. Its cases show only as it runs."""

    def collect(self) -> Iterator[pytest.Item]:
        if times_something(self.path) and not importlib.util.find_spec("triton"):
            raise self.CollectError("--devperf-script needs the triton package; install it")
        runtime = Runtime.of(self.config)
        devices = runtime.devices.names
        group = runtime.settings.script_group if runtime.settings.is_virtual else None
        here = self.config.invocation_params.dir
        shown = self.path.relative_to(here) if self.path.is_relative_to(here) else self.path
        for device in devices:
            name = f"script[{device}]" if len(devices) > 1 else "script"
            item = GeneratedItem.from_parent(self, name=name, callobj=run_script)
            item.add_marker(pytest.mark.devperf(group=group) if group else pytest.mark.devperf)
            item.stash[DEVICE] = device
            item.stash[SOURCE] = f"--devperf-script={shown}"
            item.stash[KEY] = f"{file_key(self.path, self.config.rootpath)}::script"
            yield item


class Scripts:
    """Collects the scripts without importing them, and replaces Triton's timers for the run."""

    def __init__(self, runtime: Runtime) -> None:
        self._files = set(map(Path, runtime.settings.script))
        self._runtime = runtime
        self._missed = set(self._files)
        if importlib.util.find_spec("triton"):  # now, since a module may import them by name
            stack = contextlib.ExitStack()
            stack.enter_context(timers_replaced())
            runtime.config.add_cleanup(stack.close)

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makemodule(self, module_path: Path, parent: pytest.Collector) -> Any:
        is_script = module_path in self._files
        return ScriptFile.from_parent(parent, path=module_path) if is_script else None

    @pytest.hookimpl(wrapper=True)
    def pytest_collect_file(
        self, file_path: Path, parent: pytest.Collector
    ) -> Generator[None, Any, Any]:
        """pytest drops a named file that lies in a named folder, and there looks only for tests."""
        found = yield
        self._missed.discard(file_path)
        if file_path in self._files and not any(isinstance(each, ScriptFile) for each in found):
            return [*found, ScriptFile.from_parent(parent, path=file_path)]
        return found

    def pytest_collection_modifyitems(self, config: pytest.Config) -> None:
        if self._missed and not (self._runtime.serving or config.getoption("lf", False)):
            raise pytest.UsageError(
                f"--devperf-script: pytest ignores {min(self._missed)} inside the folder that is "
                "named too. Name the tests' own folder, or gate the script in a run of its own"
            )
