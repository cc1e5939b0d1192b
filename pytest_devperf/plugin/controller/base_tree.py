"""A revision to compare with: checked out, built and installed apart from the head."""

import functools
import os
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from ...errors import CaseError, blaming
from ...runner.base import checkout
from ...runner.base.binaries import NativeSources
from ...runner.base.build import build, install
from ...runner.base.installs import TreeProjects, require_current
from ...runner.base.overlay import conftest_choices, lay_tests_over
from ...runner.workers.protocol import Side
from ...timing.fingerprint.libraries import project_libraries
from ..runtime.runtime import Runtime

_Files = Collection[str]


class BaseTree:
    """Makes the base's files when they are first asked for, and describes them to its workers."""

    def __init__(
        self, runtime: Runtime, top: Path, commit: str, name: str, clones: Iterable[Path] = ()
    ) -> None:
        """`name` is what messages call the commit."""
        self._runtime = runtime
        self._settings = runtime.settings
        self.top = top
        self.commit = commit
        self.name = name
        self._others = [top, *clones]

    @property
    def home(self) -> Path:
        """The folder for all its files."""
        return self._runtime.pool.scratch / f"base-{self.commit[:10]}"

    @functools.cached_property
    def side(self) -> Side:
        runtime = self._runtime
        settings = self._settings
        runtime.progress(f"checking out {self.name} ({self.commit[:10]})")
        tree = self.home / "tree" / self.top.name
        site = self.home / "installed"
        checkout.check_out(self.top, self.commit, tree)
        self._sources = NativeSources(self.top, tree, self.commit, settings.against_ignore)
        own = (
            [] if settings.against_python else TreeProjects(self.top, self._rootdir).installations()
        )
        copies = [each for each in own if each.is_copy]
        for installation in copies:
            require_current(installation)
        python = settings.against_python or sys.executable
        command = settings.against_build
        if command:
            runtime.progress(f"building the base: {command}")
            rootdir = tree / self._rootdir.relative_to(self.top)
            with blaming("--devperf-against-build"):
                build(
                    command,
                    rootdir if rootdir.is_dir() else tree,
                    python,
                    DEVPERF_BASE_SITE=str(site),
                )
        for each in () if site.exists() else copies:
            project = tree / each.folder.relative_to(self.top)
            if project.is_dir():
                runtime.progress(f"installing the base's {each.distribution.name} apart")
                install(project, site, each.distribution.version)
        modules = {module for each in copies for module in each.modules}
        return Side(
            str(tree),
            other_trees=tuple(map(str, self._others)),
            own_folders=(str(runtime.pool.scratch),),
            copies=tuple(file for each in own for file in each.code_files),
            site=str(site) if copies or site.exists() else "",
            installed=tuple(modules),
        )

    @property
    def _rootdir(self) -> Path:
        return self._runtime.config.rootpath.resolve()

    def conftest_choices(self, tests: list[Path]) -> list[frozenset[Path]]:
        return conftest_choices(self.top, Path(self.side.tree), tests)

    def with_tests(self, tests: list[Path], left_out: Collection[Path]) -> Side:
        """The same code, in a tree that has these test files as the head has them."""
        base = Path(self.side.tree)
        tree = Path(tempfile.mkdtemp(dir=base.parent.parent), base.name)
        shutil.copytree(base, tree, symlinks=True, copy_function=os.link)
        borrowed = lay_tests_over(self.top, self.commit, tests, tree, left_out)
        return replace(self.side, tree=str(tree), borrowed=tuple(borrowed))

    def has_other_native_sources(self) -> bool:
        return bool(self._sources.changed)

    def verify_binaries(self, on_ranks: _Files, at_base: _Files | None, device: str) -> None:
        """The head's are this process's and its ranks'. `at_base` is None if the base can't run."""
        at_head = {*project_libraries(self.side.copies), *on_ranks}
        tree = Path(self.side.tree)
        has_built = self._settings.against_build or self.side.site or at_base
        for file in () if has_built else (Path(file) for file in sorted(at_head)):
            if file.is_relative_to(self.top) and not (tree / file.relative_to(self.top)).exists():
                raise CaseError(
                    f"the head has loaded {file}, which the base lacks. Build it in the base's "
                    "checkout too, with --devperf-against-build=COMMAND"
                )
        if at_base is not None:
            self._sources.verify(at_head, at_base, on_cpu=device == "cpu")
