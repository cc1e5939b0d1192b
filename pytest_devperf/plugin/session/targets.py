"""How to start this pytest run again: on the same code, or on the base of a paired run."""

import functools
import os
import sys
from pathlib import Path
from typing import cast

import pytest

from ...errors import InputError
from ...gate.base import Base
from ...gate.fresh import FreshProcesses
from ...records.codec import encode
from ...store.baselines import WORKLOAD_PREFIX
from ...workers.caches import CHOICES, own_caches
from ...workers.forks import PRELOADED
from ...workers.group import Target, WorkerFault
from ...workers.process import inherited_environment
from ...workers.protocol import Side, Start
from ..forking import fork_server
from ..identity import key_of
from ..runtime import Runtime
from .base_tree import BaseTree
from .clones import HEAD_SIDE, other_clones, require_own_tree


class Targets:
    """Describes the workers of the head and of the base."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime, self._config, self._settings = runtime, runtime.config, runtime.settings
        # These are copied now, since a test may change them before a worker starts.
        self._environment = inherited_environment()
        self._path = tuple(map(os.path.abspath, sys.path))
        self._forks = None if self._settings.spawn else fork_server(self._config)
        self.files: dict[str, None] = {}  # of the tests that a worker may be asked for
        self.base_tests: tuple[str, ...] = ()
        clones = other_clones(self._config)
        self.tree = BaseTree(runtime, clones) if self._settings.against else None

    @staticmethod
    def of(runtime: Runtime) -> "Targets":
        manager = runtime.config.pluginmanager
        if not manager.has_plugin("devperf-targets"):
            manager.register(Targets(runtime), "devperf-targets")
        return cast(Targets, manager.get_plugin("devperf-targets"))

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        own = (item for item in session.items if not key_of(item).startswith(WORKLOAD_PREFIX))
        self.files |= {str(item.path): None for item in own}

    def head(self) -> Target:
        invoked, root = self._config.invocation_params, str(self._config.rootpath)
        arguments, settings = tuple(map(str, invoked.args)), encode(self._settings)
        start = Start(str(invoked.dir), arguments, root, tuple(self.files), settings, self._path)
        start.side = self._config.stash.get(HEAD_SIDE, None)
        start.variables = {CHOICES: str(self._runtime.choices)}
        return Target(
            "a fresh process", sys.executable, self._environment, start, forks=self._forks
        )

    def base(self) -> Base:
        pool, tree, only = self._runtime.pool, self.tree, self._settings.against_tests
        own = FreshProcesses(pool, lambda: self._base) if only != "head" or not tree else None
        heads = (
            FreshProcesses(pool, lambda: self._base_with_new_tests)
            if tree and only != "base"
            else None
        )
        return Base(own, heads, tree.verify_binaries if tree else lambda *libraries: None)

    def prepare(self, base: Base) -> None:
        """Start the base side before any test, so that a fault in it is reported once."""
        try:
            require_own_tree(self._config)
            for name in self._runtime.device_names:
                if self._runtime.device(name).admits_one_process():
                    raise InputError(
                        f"{name} is in exclusive-process mode, and both sides need it at once. "
                        "Run `nvidia-smi --compute-mode=DEFAULT`, or use stored baselines"
                    )
            target = self._base if base.own_tests else self._base_with_new_tests
            self.base_tests = self._runtime.pool.group(target, 0).wait_until_ready()
        except (InputError, WorkerFault) as error:
            given = (key for key in ("against", "against_python") if vars(self._settings)[key])
            options = " with ".join(f"--devperf-{key.replace('_', '-')}" for key in given)
            raise pytest.UsageError(f"{options}: {error}") from None

    @functools.cached_property
    def _base(self) -> Target:
        return self._target(self.tree.side if self.tree else None, "")

    @functools.cached_property
    def _base_with_new_tests(self) -> Target:
        assert self.tree
        return self._target(self.tree.with_tests(self.files), " under the head's tests")

    def _target(self, side: Side | None, remark: str) -> Target:
        settings, start = self._settings, self.head().start
        start.side, folder = side, self._config.invocation_params.dir
        if settings.against_python:  # it keeps its own packages, and gets only the project's paths
            prefixes = (sys.prefix, sys.base_prefix)
            start.own_environment = True
            installed = {p for p in self._path if p.startswith(prefixes) or "-packages" in p}
            start.path = tuple(p for p in self._path if p not in installed or Path(p) == folder)
        if side and self.tree:
            start.variables = self.tree.moved_variables(self._environment, side.tree)
            paths = (folder / argument for argument in self._config.args)
            start.searched = tuple(str(path) for path in paths if path.is_dir())
            if folder.resolve().is_relative_to(self.tree.top):
                start.folder = str(side.tree / folder.resolve().relative_to(self.tree.top))
                Path(start.folder).mkdir(parents=True, exist_ok=True)
        start.variables |= own_caches(self._runtime.pool.scratch / "base-caches")
        # torch builds an extension in a folder of its name, so one side could load the other's.
        start.variables["TORCH_EXTENSIONS_DIR"] = str(self._runtime.pool.scratch / "built")
        names = ", ".join(filter(None, [settings.against, settings.against_python]))
        python, variables = (
            settings.against_python or sys.executable,
            self._environment | start.variables,
        )
        # A fork has loaded its libraries already, and the installed copy of what it has imported.
        loads_others = any(name.startswith(("LD_", "DYLD_")) for name in start.variables)
        replaces = side and not PRELOADED.isdisjoint(side.installed)
        forks = None if settings.against_python or loads_others or replaces else self._forks
        return Target(f"the base ({names}){remark}", python, variables, start, True, forks)
