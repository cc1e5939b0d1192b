"""How to start this pytest run again: on the same code, or on the base of a paired run."""

import functools
import json
import os
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import pytest

from ...errors import InputError
from ...records.codec import encode
from ...runner.base.checkout import repository_top, resolve, without_repository
from ...runner.base.moved_variables import moved_variables
from ...runner.base.tree_copy import copy_tree
from ...runner.confirming_runs import Workers
from ...runner.sources.variants import Base, Variant
from ...runner.workers.forks import PRELOADED
from ...runner.workers.group import Recipe, WorkerFault
from ...runner.workers.process import inherited_environment
from ...runner.workers.protocol import CHOICES, Side, Start, own_caches
from ...verdicts.baselines.store import WORKLOAD_PREFIX
from ..runtime.environment import WORKER_INPUT, initial_environment, initial_path
from ..runtime.failures import usage_errors
from ..runtime.forking import fork_server
from ..runtime.identity import key_of
from ..runtime.runtime import Runtime
from .accepting import Accepting
from .base_tree import BaseTree
from .clones import HEAD_SIDE, other_clones, require_own_tree

_CONFTESTS = "", ", with the base's conftests", ", with only the base's conftests"


class Sides:
    """Describes the workers of the head and of the base."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._config = runtime.config
        self._settings = runtime.settings
        self._environment = inherited_environment(initial_environment(self._config))
        self._path = tuple(map(os.path.abspath, sys.path))  # now, since a test may change it
        # A fork would have imported libraries before it had its virtual GPU.
        starts_afresh = self._settings.spawn or self._settings.is_virtual
        self._forks = None if starts_afresh else fork_server(self._config)
        self.files: dict[str, None] = {}  # of the tests that a worker may be asked for
        self.base_tests: tuple[str, ...] = ()
        self.tree = self._base_tree(self._settings.against) if self._settings.against else None
        self.accepting = Accepting(self._settings, self.tree)
        self.head_processes = Workers(runtime.pool, self.head)

    def _base_tree(self, revision: str) -> BaseTree:
        with usage_errors("--devperf-against"):
            top = repository_top(self._config.rootpath)
            commit = resolve(top, revision)
        return BaseTree(self._runtime, top, commit, revision, other_clones(self._config))

    @staticmethod
    def of(runtime: Runtime) -> "Sides":
        manager = runtime.config.pluginmanager
        if not manager.has_plugin("devperf-sides"):
            manager.register(Sides(runtime), "devperf-sides")
        return cast(Sides, manager.get_plugin("devperf-sides"))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[WORKER_INPUT] = json.dumps(self._environment)

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self.add_files(session.items)

    def add_files(self, items: list[pytest.Item]) -> None:
        own = (item for item in items if not key_of(item).startswith(WORKLOAD_PREFIX))
        self.files |= {str(item.path): None for item in own}

    def head(self) -> Recipe:
        invoked = self._config.invocation_params
        start = Start(
            folder=str(invoked.dir),
            arguments=tuple(map(str, invoked.args)),
            rootdir=str(self._config.rootpath),
            files=tuple(self.files),
            settings=encode(self._settings),
            path=self._path,
            variables={CHOICES: str(self._runtime.choices)},
            side=self._config.stash.get(HEAD_SIDE, None),
        )
        return Recipe(
            "a fresh process", sys.executable, self._environment, start, forks=self._forks
        )

    @functools.cached_property
    def base(self) -> Base | None:
        if not self._settings.paired:
            return None
        if self.tree:
            return Base(self._variants, self.tree.verify_binaries)
        return Base(lambda: [Variant(self._processes(self._copy, ""), "copy")], lambda *_: None)

    def start_base(self) -> None:
        """Before any test, so that a fault in it is reported once."""
        assert self.base
        try:
            require_own_tree(self._config)
            for name in self._runtime.devices.names:
                if self._runtime.devices.open(name).admits_one_process():
                    raise InputError(
                        f"{name} is in exclusive-process mode, and both sides need it at once. "
                        "Run `nvidia-smi --compute-mode=DEFAULT`, or use stored baselines"
                    )
            self.base_tests = self.base.start()
        except (InputError, WorkerFault) as error:
            given = (key for key in ("against", "against_python") if vars(self._settings)[key])
            options = " with ".join(f"--devperf-{key.replace('_', '-')}" for key in given)
            raise pytest.UsageError(f"{options}: {error}") from None

    def of_old_code(self, tree: BaseTree) -> Workers:
        """Nobody asked for this second copy of the fixtures, so it can't harm the user's files."""

        def recipe() -> Recipe:
            side = replace(tree.side, is_confined=True)
            return self._recipe(side, f"{tree.name} ({tree.commit[:10]})", tree.home)

        return Workers(self._runtime.pool, functools.cache(recipe))

    def _variants(self) -> list[Variant]:
        tree = self.tree
        assert tree
        variants = []
        if self._settings.against_tests != "head":
            variants.append(Variant(self._processes(lambda: tree.side, ""), "own"))
        if self._settings.against_tests != "base":
            tests = [Path(file).resolve() for file in self.files]
            for left_out, remark in zip(tree.conftest_choices(tests), _CONFTESTS, strict=False):
                side = functools.partial(tree.with_tests, tests, left_out)
                processes = self._processes(side, f" under the head's tests{remark}")
                variants.append(Variant(processes, "head's"))
        return variants

    def _copy(self) -> Side:
        root = self._config.rootpath.resolve()
        scratch = self._runtime.pool.scratch
        copy = scratch / "copy" / root.name
        copy_tree(root, copy)
        return Side(str(copy), (str(root),), own_folders=(str(scratch),), is_copy=True)

    def _processes(self, side: Callable[[], Side], remark: str) -> Workers:
        """The side's tree is made when it is first needed."""
        names = ", ".join(filter(None, [self._settings.against, self._settings.against_python]))
        label = f"the base ({names}){remark}"
        recipe = functools.cache(lambda: self._recipe(side(), label, self._runtime.pool.scratch))
        return Workers(self._runtime.pool, recipe)

    def _recipe(self, side: Side, label: str, scratch: Path) -> Recipe:
        """`scratch` is the folder for its caches and builds."""
        settings = self._settings
        folder = self._config.invocation_params.dir
        start = self.head().start
        start.side = side
        # What the head's conftests have added could hide the code that the base's would find.
        path = initial_path(self._config)
        start.path = path
        if settings.against_python:  # it keeps its own packages, and gets only the project's paths
            prefixes = (sys.prefix, sys.base_prefix)
            start.own_environment = True
            installed = {p for p in path if p.startswith(prefixes) or "-packages" in p}
            start.path = tuple(p for p in path if p not in installed or Path(p) == folder)
        paths = (folder / argument for argument in self._config.args)
        start.searched = tuple(str(path) for path in paths if path.is_dir())
        top = side.other_trees[0]
        if folder.resolve().is_relative_to(top):
            start.folder = str(side.tree / folder.resolve().relative_to(top))
            Path(start.folder).mkdir(parents=True, exist_ok=True)
        inherited = without_repository(self._environment)
        start.variables = moved_variables(inherited, side) | own_caches(scratch / "base-caches")
        # torch builds an extension in a folder of its name, so one side could load the other's.
        start.variables["TORCH_EXTENSIONS_DIR"] = str(scratch / "built")
        # A fork has loaded its libraries already, and the installed copy of what it has imported.
        loads_others = any(name.startswith(("LD_", "DYLD_")) for name in start.variables)
        replaces = not PRELOADED.isdisjoint(side.installed)
        starts_afresh = settings.against_python or loads_others or replaces
        return Recipe(
            label=label,
            python=settings.against_python or sys.executable,
            environment=inherited | start.variables,
            start=start,
            is_base=True,
            forks=None if starts_afresh else self._forks,
        )
