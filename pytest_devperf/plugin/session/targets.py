"""How to start this pytest run again: on the same code, or on the base of a paired run."""

import functools
import os
import sys
from pathlib import Path
from typing import cast

import pytest

from ...errors import InputError
from ...records.codec import encode
from ...workers import checkout
from ...workers.build import build
from ...workers.group import Target, WorkerFault
from ...workers.process import inherited_environment
from ...workers.protocol import Start
from ..failures import usage_errors
from ..identity import KEY
from ..runtime import Runtime
from .head_start import started_base


class Targets:
    """Describes the workers of the head and of the base, and checks the base out."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._config, self._settings = runtime, runtime.config, runtime.settings
        # These are copied now, since a test may change them before a worker starts.
        self._environment = inherited_environment()
        self._path = tuple(map(os.path.abspath, sys.path))
        self.files: dict[str, None] = {}  # of the tests that a worker may be asked for
        self.base_tests: tuple[str, ...] = ()
        self.base_commit: str | None = None
        if self._settings.against:
            with usage_errors("--devperf-against"):
                self._top = checkout.repository_top(self._config.rootpath)
                self.base_commit = checkout.resolve(self._top, self._settings.against)

    @staticmethod
    def of(runtime: Runtime) -> "Targets":
        manager = runtime.config.pluginmanager
        if not manager.has_plugin("devperf-targets"):
            manager.register(Targets(runtime), "devperf-targets")
        return cast(Targets, manager.get_plugin("devperf-targets"))

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.files |= {str(item.path): None for item in session.items if KEY not in item.stash}

    def head(self) -> Target:
        invoked, root = self._config.invocation_params, str(self._config.rootpath)
        arguments, settings = tuple(map(str, invoked.args)), encode(self._settings)
        start = Start(str(invoked.dir), arguments, root, tuple(self.files), settings, self._path)
        return Target("a fresh process", sys.executable, self._environment, start)

    def prepare_base(self) -> None:
        """Start the base side before any test, so that a fault in it is reported once."""
        if self._settings.paired:
            try:
                base, started = self.base, started_base(self._config, self._settings.timeout)
                group = self._runtime.pool.group(base, 0, started=started)
                self.base_tests = group.wait_until_ready()
            except (InputError, WorkerFault) as error:
                given = (key for key in ("against", "against_python") if vars(self._settings)[key])
                options = " with ".join(f"--devperf-{key.replace('_', '-')}" for key in given)
                raise pytest.UsageError(f"{options}: {error}") from None

    @functools.cached_property
    def base(self) -> Target:
        settings, head = self._settings, self.head()
        names = filter(None, [settings.against, settings.against_python])
        start, folder = head.start, self._config.invocation_params.dir
        if settings.against_python:  # it keeps its own packages, and gets only the project's paths
            prefixes = (sys.prefix, sys.base_prefix)
            start.own_environment = True
            installed = {p for p in self._path if p.startswith(prefixes) or "-packages" in p}
            start.path = tuple(p for p in self._path if p not in installed or Path(p) == folder)
        # torch builds an extension in a folder of its name, so one side could load the other's.
        start.variables = {"TORCH_EXTENSIONS_DIR": str(self._runtime.pool.scratch / "built")}
        python = settings.against_python or sys.executable
        if self.base_commit:
            tree = self._checked_out(self.base_commit, python)
            start.trees = str(self._top), str(tree)
            paths = (folder / argument for argument in self._config.args)
            start.searched = tuple(str(path) for path in paths if path.is_dir())
            if folder.resolve().is_relative_to(self._top):
                start.folder = str(tree / folder.resolve().relative_to(self._top))
                Path(start.folder).mkdir(parents=True, exist_ok=True)
        label = f"the base ({', '.join(names)})"
        return Target(label, python, self._environment, start, is_base=True)

    def _checked_out(self, commit: str, python: str) -> Path:
        self._runtime.progress(f"checking out {self._settings.against} ({commit[:10]})")
        tree = self._runtime.pool.scratch / "base" / self._top.name
        checkout.check_out(self._top, commit, tree)
        if command := self._settings.against_build:
            self._runtime.progress(f"building the base: {command}")
            rootdir = tree / self._config.rootpath.resolve().relative_to(self._top)
            with usage_errors("--devperf-against-build"):
                build(command, rootdir if rootdir.is_dir() else tree, python, tree.parent / "log")
        return tree
