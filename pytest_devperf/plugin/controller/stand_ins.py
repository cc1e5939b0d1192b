"""Tests that stand for those of a skipped module, whose cases are still owed a verdict."""

from collections.abc import Generator, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from ...compat import pytest_internals
from ..runtime.identity import DEVICE, KEY, file_key
from ..runtime.runtime import Runtime
from .expected import Expected
from .sides import Sides


class StandIn(pytest.Item):
    """It is skipped for its module's reason."""

    reason = ""

    def runtest(self) -> None:
        pytest_internals.skip(self.reason)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class _Skipped(NamedTuple):
    collector: pytest.Collector
    reason: str


class StandIns:
    """Adds them to the collection, so that they are selected and reported as any test is."""

    def __init__(self, runtime: Runtime, expected: Expected) -> None:
        self._runtime = runtime
        self._expected = expected
        self._skipped: list[_Skipped] = []

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        report = yield
        if report.skipped:
            self._skipped.append(_Skipped(collector, report.longrepr[2].removeprefix("Skipped: ")))
        return report

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        if not self._skipped or config.option.collectonly:
            return (yield)
        tests = self._known_tests(items)
        stand_ins = [item for each in self._skipped for item in self._stand_ins(each, tests)]
        # Their marks are unknown, so -m must not leave them out.
        if config.option.markexpr and not config.option.keyword:
            yield
            items += stand_ins
        else:
            items += stand_ins
            yield
        return None

    def _known_tests(self, items: list[pytest.Item]) -> list[str]:
        sides = Sides.of(self._runtime)
        if not sides.base:
            return self._expected.stored_keys()
        sides.add_files(items)
        sides.files |= {str(each.collector.path): None for each in self._skipped}
        sides.start_base()
        return list(sides.base_tests)

    def _stand_ins(self, skipped: _Skipped, tests: list[str]) -> Iterable[StandIn]:
        collector = skipped.collector
        place = file_key(collector.path, self._runtime.config.rootpath)
        for test in tests:
            file, _, name = test.partition("::")
            if Path(file).is_relative_to(place):
                path = collector.path / Path(file).relative_to(place)
                item = StandIn.from_parent(collector.session, name=name, nodeid=test, path=path)
                item.reason = skipped.reason
                item.add_marker(pytest.mark.devperf)
                item.stash[KEY] = test
                item.stash[DEVICE] = self._runtime.devices.names[0]
                yield item
