"""What comes back from a run in a throwaway copy: its baselines and its reports."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest

from ...errors import InputError
from ...records.baseline import Baseline
from ...records.files.writing import check_writable
from ...records.origin import TARGET_PREFIX
from ...reports import FORMATS
from ...verdicts.baselines.store import BASELINES
from .mirror import Mirror

_BASELINES = "devperf_baselines"
# The flag of each option that names an output, by its key.
_OUTPUTS = {
    **{f"devperf_{f.option}": f"--devperf-{f.option}" for f in FORMATS.values() if f.option},
    "devperf_profile": "--devperf-profile",
    "xmlpath": "--junitxml",
    "log_file": "--log-file",
    "htmlpath": "--html",
    "report_log": "--report-log",
    "benchmark_json": "--benchmark-json",
}
_PYTESTS_OWN = "v/cache", ".gitignore", "CACHEDIR.TAG", "README.md"  # in its cache, as for --lf
_WRITING = "devperf_update", "devperf_update_only", "devperf_prune"
_TARGET_FILES = f"{TARGET_PREFIX}*.json"


class KeptFiles:
    """The options are read before any conftest is, so only installed plugins' are known."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._given = vars(config.known_args_namespace)
        self._named = {key: path for key in _OUTPUTS for path in self._paths_of(key)}
        self._baselines = next(self._paths_of(_BASELINES), config.rootpath.resolve() / "baselines")
        self._cache = next(self._paths_of("cache_dir"), None)
        self._reports = [*self._named.values(), *self._paths_of("devperf_keep")]
        if self._cache:
            self._reports += (self._cache / name for name in _PYTESTS_OWN)
        self._writes_baselines = any(map(self._value_of, _WRITING))

    @property
    def paths(self) -> list[Path]:
        return [*self._reports, self._baselines]

    def arguments(self, start: Path) -> list[str]:
        """Those that lead the run's outputs into the copy, wherever they were sent."""
        flags = {_OUTPUTS[key]: path for key, path in self._named.items()}
        if self._value_of(_BASELINES):
            flags["--devperf-baselines"] = self._baselines
        arguments = [f"{flag}={os.path.relpath(path, start)}" for flag, path in flags.items()]
        if self._cache:
            relative = os.path.relpath(self._cache, self._config.rootpath.resolve())
            arguments.append(f"--override-ini=cache_dir={relative}")
        return arguments

    def require_writable(self) -> None:
        for path in self._named.values():
            check_writable(path, folder=path.is_dir())
        if self._writes_baselines:
            check_writable(self._baselines, folder=True)

    def note_baselines(self, mirror: Mirror, scratch: Path) -> None:
        """Only what the run changes is written, so that another run's update meanwhile is kept."""
        self._before = scratch / "baselines"
        self._before.mkdir()
        for file in mirror.place_of(self._baselines).glob(_TARGET_FILES):
            shutil.copy(file, self._before)
            if self._writes_baselines:
                BASELINES.tidy(self._baselines / file.name)

    def bring_back(self, mirror: Mirror) -> list[Path]:
        """Returns the other files that the run has written."""
        dropped = []
        for path in mirror.written():
            if path.parent == self._baselines and path.match(_TARGET_FILES):
                self._merge(mirror.place_of(path), path)
            elif any(map(path.is_relative_to, self._reports)):
                _copy(mirror.place_of(path), path)
            else:
                dropped.append(path)
        return dropped

    def _merge(self, changed: Path, original: Path) -> None:
        before = BASELINES.read(self._before / original.name)
        after = BASELINES.read(changed)

        def edit(stored: dict[str, Baseline]) -> None:
            for key in before.keys() - after.keys():
                stored.pop(key, None)
            stored.update({key: new for key, new in after.items() if new != before.get(key)})

        BASELINES.change(original, edit)

    def _value_of(self, key: str) -> object:
        if self._given.get(key):
            return self._given[key]
        with contextlib.suppress(TypeError, ValueError):  # the run itself will report a bad one
            return self._config.getini(key)
        return None

    def _paths_of(self, key: str) -> Iterator[Path]:
        """A typed path starts at the working directory, and one in the ini file at the rootdir."""
        config = self._config
        start = config.invocation_params.dir if self._given.get(key) else config.rootpath
        value = self._value_of(key)
        for each in value if isinstance(value, list) else [value]:
            if isinstance(each, str | Path) and str(each).strip():
                path = (start / Path(os.path.expandvars(each)).expanduser()).resolve()
                if not path.is_relative_to("/dev") and not path.is_relative_to("/proc"):
                    yield path


def _copy(source: Path, destination: Path) -> None:
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, destination)
    except OSError as error:
        raise InputError(f"can't write {destination}: {error.strerror}") from None
