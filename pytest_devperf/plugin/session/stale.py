"""Finding the baselines whose test is gone."""

import site
from collections.abc import Collection, Generator, Iterable
from pathlib import Path
from typing import Any

import pytest

from ...store.baselines import WORKLOAD_PREFIX
from ..identity import file_key, key_of


class StaleEntries:
    """Only what is certain counts as gone: a file that was filtered or broken proves nothing."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.tests: set[str] = set()  # before any is deselected
        self._whole_files: set[str] = set()
        self._partial_files: set[str] = set()

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        self.tests.add(key_of(item))

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
        report = yield
        if collector.getparent(pytest.Module):
            files = self._whole_files if report.passed else self._partial_files
            files.add(file_key(collector.path, self._config.rootpath))
        return report

    def pytest_collection_finish(self) -> None:
        config = self._config
        narrowed = [argument.partition("::")[0] for argument in config.args if "::" in argument]
        if config.getoption("lf", False) or (narrowed and config.option.pyargs):
            self._whole_files.clear()
        paths = ((config.invocation_params.dir / path).resolve() for path in narrowed)
        self._partial_files |= {file_key(path, config.rootpath.resolve()) for path in paths}
        self._whole_files -= self._partial_files
        if hasattr(config, "workeroutput"):  # xdist's controller collects nothing itself
            config.workeroutput["devperf"] = sorted(self.tests), sorted(self._whole_files)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        tests, files = getattr(node, "workeroutput", {}).get("devperf", ((), ()))
        self.tests.update(tests)
        self._whole_files.update(files)

    def gone(
        self, keys: Iterable[str], measured: Collection[str], passed: Collection[str]
    ) -> list[str]:
        """`passed` are the tests that ran to their end, whose cases are thus all in `measured`."""
        collected_files = {test.partition("::")[0] for test in self.tests}

        def is_gone(key: str) -> bool:
            if key.startswith(WORKLOAD_PREFIX) or key in measured:
                return False  # a workload's key names no file, so nothing shows that it is gone
            parts = key.split("::")
            owners = {"::".join(parts[:end]) for end in range(2, len(parts) + 1)} & self.tests
            if owners:
                return all(owner in passed for owner in owners)
            if parts[0] in self._whole_files:
                return True
            return parts[0] not in collected_files and not self._exists(parts[0])

        return sorted(filter(is_gone, keys))

    def _exists(self, file: str) -> bool:
        installed = site.getsitepackages()  # where --pyargs finds tests
        return any(
            Path(folder, file).exists() for folder in (str(self._config.rootpath), *installed)
        )
