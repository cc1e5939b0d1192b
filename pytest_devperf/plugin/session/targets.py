"""How to start this pytest run again: on the same code, or on the base of a paired run."""

import dataclasses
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
from ..identity import KEY
from ..runtime import Runtime
from .head_start import started_base


class Targets:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._config, self._settings = runtime, runtime.config, runtime.settings
        # As they are now: a test may have changed them by the time a worker starts.
        self._environment = inherited_environment()
        self._path = [os.path.abspath(entry) for entry in sys.path]  # noqa: PTH100
        self.files: dict[str, None] = {}  # of the tests that a worker may be asked for
        self.base_tests: list[str] = []
        self.base_commit: str | None = None
        if self._settings.against:
            try:
                self._top = checkout.repository_top(self._config.rootpath)
                self.base_commit = checkout.resolve(self._top, self._settings.against)
            except InputError as error:
                raise pytest.UsageError(f"--devperf-against: {error}") from None

    @staticmethod
    def of(runtime: Runtime) -> "Targets":
        manager = runtime.config.pluginmanager
        if not manager.has_plugin("devperf-sides"):
            manager.register(Targets(runtime), "devperf-sides")
        return cast(Targets, manager.get_plugin("devperf-sides"))

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.files |= {str(item.path): None for item in session.items if KEY not in item.stash}

    def head(self) -> Target:
        config = self._config
        briefing = {
            "arguments": list(map(str, config.invocation_params.args)),
            "rootdir": str(config.rootpath),
            "files": list(self.files),
            "path": self._path,
            "settings": encode(self._settings),
        }
        folder = config.invocation_params.dir
        return Target("a fresh process", sys.executable, folder, self._environment, briefing)

    def base(self) -> Target:
        return self._base

    def prepare_base(self) -> None:
        """Start the base side before any test, so that what is wrong with it is said once."""
        if self._settings.paired:
            try:
                base, started = self._base, started_base(self._config, self._settings.timeout)
                crew = self._runtime.pool.crew(base, 0, started=started)
                self.base_tests = crew.wait_until_ready()["tests"]
            except (InputError, WorkerFault) as error:
                given = {
                    "--devperf-against": self._settings.against,
                    "--devperf-against-python": self._settings.against_python,
                }
                options = " with ".join(flag for flag, value in given.items() if value)
                raise pytest.UsageError(f"{options}: {error}") from None

    @functools.cached_property
    def _base(self) -> Target:
        settings, head = self._settings, self.head()
        names = filter(None, [settings.against, settings.against_python])
        briefing, folder = dict(head.briefing), head.folder
        if settings.against_python:  # it keeps its own packages, and gets only the project's paths
            prefixes = (sys.prefix, sys.base_prefix)
            briefing["path"] = None
            briefing["project_path"] = [
                entry
                for entry in self._path
                if Path(entry) == folder or not (entry.startswith(prefixes) or "-packages" in entry)
            ]
        # torch builds an extension in a folder of its name, so one side could load the other's.
        briefing["variables"] = {"TORCH_EXTENSIONS_DIR": str(self._runtime.pool.scratch / "built")}
        python = settings.against_python or sys.executable
        if self.base_commit:
            tree = self._checked_out(self.base_commit, python)
            briefing["trees"] = [str(self._top), str(tree)]
            # The tests that are gone can only be in files that this run didn't see.
            briefing["searched"] = self._searched()
            if folder.resolve().is_relative_to(self._top):
                folder = tree / folder.resolve().relative_to(self._top)
                folder.mkdir(parents=True, exist_ok=True)
        label = f"the base ({', '.join(names)})"
        return dataclasses.replace(
            head, label=label, python=python, folder=folder, briefing=briefing, is_base=True
        )

    def _searched(self) -> list[str]:
        here = self._config.invocation_params.dir
        return [
            str(here / argument) for argument in self._config.args if (here / argument).is_dir()
        ]

    def _checked_out(self, commit: str, python: str) -> Path:
        self._runtime.progress(f"checking out {self._settings.against} ({commit[:10]})")
        tree = self._runtime.pool.scratch / "base" / self._top.name
        checkout.check_out(self._top, commit, tree)
        if command := self._settings.against_build:
            self._runtime.progress(f"building the base: {command}")
            rootdir = tree / self._config.rootpath.resolve().relative_to(self._top)
            try:
                build(command, rootdir if rootdir.is_dir() else tree, python, tree.parent / "log")
            except InputError as error:
                raise pytest.UsageError(f"--devperf-against-build: {error}") from None
        return tree
