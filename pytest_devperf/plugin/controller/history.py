"""The project's git history, as the source of the code that baselines were recorded from."""

import functools
from pathlib import Path

from ...errors import InputError, first_line
from ...names import package_name
from ...records.fingerprint import Fingerprint
from ...records.origin import Origin
from ...runner import landlock
from ...runner.base import checkout, recordings
from ...runner.base.installs import TreeProjects
from ...runner.confirming_runs import Workers
from ...runner.sources.old_code import RECORD_AGAIN, OldCode, Unavailable
from ...runner.workers.group import WorkerFault
from ...verdicts.baselines.store import BaselineStore
from ..runtime.runtime import Runtime
from .base_tree import BaseTree
from .sides import Sides

_FETCH = "fetch the history, with `git fetch --unshallow` or `fetch-depth: 0`"
_PAIRED = "use a paired run, with --devperf-against"
_BUILD = "give a command that builds it, with --devperf-against-build=COMMAND"


class GitHistory:
    """Finds old code for the gate. git is not asked until a case needs that."""

    def __init__(self, runtime: Runtime, store: BaselineStore) -> None:
        self._runtime = runtime
        self._store = store
        self._commits: dict[tuple[str, str], str] = {}  # by device class and recording
        self._found: dict[str, OldCode] = {}  # by commit
        self._started: list[Workers] = []
        self._broken: dict[str, Unavailable] = {}  # by commit

    @property
    def sides(self) -> list[Workers]:
        return self._started

    @functools.cached_property
    def own_packages(self) -> set[str]:
        if not self._top:
            return set()
        installed = TreeProjects(self._top, self._runtime.config.rootpath).installations()
        return {package_name(each.distribution.name) for each in installed}

    def old_code(self, origin: Origin, recorded: Fingerprint) -> OldCode:
        top = self._top
        if not top:
            cause = "its old code can't be had outside a git repository"
            raise Unavailable(cause, "run it in a clone, with its history")
        key = origin.device_class, recorded.recording
        if key not in self._commits:
            file = self._store.path(origin.device_class).resolve()
            self._commits[key] = recordings.commit_of(top, file, recorded)
        commit = self._commits[key]
        if commit not in self._found:
            self._found[commit] = self._described(top, commit)
        return self._found[commit]

    @functools.cached_property
    def _top(self) -> Path | None:
        """None unless there is a repository with a commit."""
        try:
            top = checkout.repository_top(self._runtime.config.rootpath)
            checkout.resolve(top, "HEAD")
        except InputError:
            return None
        return top

    def _described(self, top: Path, commit: str) -> OldCode:
        tree = BaseTree(self._runtime, top, commit, "the old code")
        processes = Sides.of(self._runtime).of_old_code(tree)
        return OldCode(
            commit,
            is_the_working_tree=recordings.has_code_of(top, commit, self._store.folder),
            processes=processes,
            start=functools.partial(self._start, commit, processes),
            verify_binaries=tree.verify_binaries,
            has_other_native_sources=tree.has_other_native_sources,
            cure_if_wrong=_FETCH if commit in checkout.shallow_ends(top) else RECORD_AGAIN,
        )

    def _start(self, commit: str, processes: Workers, slot: int, ranks: int) -> None:
        if not landlock.version():
            cause = "its old code isn't run, as only Linux's Landlock could keep it from your files"
            raise Unavailable(cause, _PAIRED)
        if commit not in self._broken:
            try:
                processes.start(slot, ranks)
            except (InputError, OSError, WorkerFault) as error:
                cause = first_line(error).partition(": ")[2]
                cause = f"commit {commit[:10]} can't be set up: {cause}"
                self._broken[commit] = Unavailable(cause, _BUILD)
        if commit in self._broken:
            raise self._broken[commit]
        if processes not in self._started:
            self._started.append(processes)
