"""Finding the baselines whose test is gone."""

import functools
import site
from collections.abc import Collection, Generator, Iterable
from pathlib import Path
from typing import Any

import pytest

from ...verdicts.baselines.store import WORKLOAD_PREFIX, BaselineStore, possible_tests
from ..runtime.identity import file_key, key_of, measures
from ..runtime.runtime import Runtime


def stored_classes(runtime: Runtime, store: BaselineStore) -> list[str]:
    """The selected devices' classes, and the stored ones of groups that this run could start."""
    own = [*map(runtime.devices.class_of, runtime.devices.names)]
    stored = store.classes()
    groups = [
        name for device in runtime.devices.names for name in runtime.devices.group_classes(device)
    ]
    return list(dict.fromkeys([*own, *(name for name in stored if name in groups)]))


class StaleEntries:
    """Watches collection. Only a file that was collected whole can show that a test is gone."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self.tests: set[str] = set()  # before any is deselected
        self._whole_files: set[str] = set()
        self._partial_files: set[str] = set()

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if measures(item):
            self.tests.add(key_of(item))

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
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
            owners = {test for test, _ in possible_tests(key)} & self.tests
            if owners:
                return all(owner in passed for owner in owners)
            file = key.partition("::")[0]
            return file in self._whole_files or not (file in collected_files or self._found(file))

        return sorted(filter(is_gone, keys))

    def deleted(self, keys: Iterable[str]) -> list[str]:
        """Those whose test is not even in its file's text, and so is gone on every machine."""
        texts = functools.cache(lambda file: b"".join(map(Path.read_bytes, self._found(file))))

        def is_deleted(key: str) -> bool:
            file, _, rest = key.partition("[")[0].partition("::")
            name = rest.partition("::")[0]
            return name.encode() not in texts(file)

        return list(filter(is_deleted, self.gone(keys, (), ())))

    def _found(self, file: str) -> list[Path]:
        folders = str(self._config.rootpath), *site.getsitepackages()  # --pyargs looks there
        paths = (Path(folder, file) for folder in folders)
        return [path for path in paths if path.is_file()]
