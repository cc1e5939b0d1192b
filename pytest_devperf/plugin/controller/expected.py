"""The cases that a run owes a verdict: those that have a baseline, or that ran at the base."""

import collections
import functools
import os
from collections.abc import Sequence
from dataclasses import replace

import pytest

from ...calls.options import CaseOptions
from ...records.finding import NO_BASELINE, Finding
from ...records.origin import Origin
from ...records.result import Result
from ...runner.sources import matching
from ...runner.trial import Trial
from ...units import listed
from ...verdicts.baselines.store import BaselineStore, possible_tests
from ...verdicts.judging import left_out, unreached
from ..runtime.case_runs import marked_options, origin_of
from ..runtime.failures import usage_errors
from ..runtime.identity import device_of, key_of
from ..runtime.runtime import Runtime
from .sides import Sides
from .stale import StaleEntries, stored_classes

_Entry = tuple[str, str | None]  # its device class, and the case's name


class Expected:
    """Compares what the tests have measured with what is stored, or with what the base measures."""

    def __init__(self, runtime: Runtime, stale: StaleEntries, store: BaselineStore) -> None:
        self._runtime = runtime
        self._stale = stale
        self._store = store
        self._sides = Sides.of(runtime)

    @functools.cached_property
    def entries_by_test(self) -> dict[str, list[_Entry]]:
        """Of the device classes that this run could measure."""
        entries = collections.defaultdict(list)
        for device_class in stored_classes(self._runtime, self._store):
            for key in self._store.entries(device_class):
                for test, name in possible_tests(key):
                    entries[test].append((device_class, name))
        return entries

    def stored_keys(self) -> list[str]:
        classes = stored_classes(self._runtime, self._store)
        return sorted({key for name in classes for key in self._store.entries(name)})

    def is_first_look(self, items: Sequence[pytest.Item]) -> bool:
        """Whether someone is only trying it out: outside CI, and with no baseline anywhere."""
        settings = self._runtime.settings
        if os.environ.get("CI") or settings.paired or settings.strict or settings.update:
            return False
        tests = set(map(key_of, items))
        if not tests.isdisjoint(self.entries_by_test):
            return False
        with usage_errors():
            keys = [key for name in self._store.classes() for key in self._store.entries(name)]
        return not any(test in tests for key in keys for test, _ in possible_tests(key))

    def absence(self, origin: Origin) -> str:
        """Why a case has no entry. Nothing is guessed, but a reader may know a renamed test."""
        reason = NO_BASELINE
        if self._runtime.settings.records("new"):  # it is about to get one
            return reason
        with usage_errors():
            others = [c for c in self._store.classes() if origin.key in self._store.entries(c)]
        if others:
            reason += f" ({origin.device_class}), only on {listed(others)}"
        gone = self._gone(origin.device_class)
        if gone:
            reason += f"; these baselines have no test any more: {listed(gone)}"
        return reason

    @functools.cache  # noqa: B019 - there is one of these in a run
    def _gone(self, device_class: str) -> list[str]:
        return self._stale.gone(self._store.entries(device_class), (), ())

    def unreached(
        self,
        item: pytest.Item,
        results: Sequence[Result],
        trials: Sequence[Trial],
        skip_reason: str | None,
        allowance: float,
    ) -> list[Result]:
        """A result for each case that the test owes, and for a skipped test that owes none."""
        options = _options(item)
        origin = origin_of(item, options)
        if self._sides.base:
            origins = self._at_base(origin, results, trials, skip_reason is not None, allowance)
        else:
            origins = self._stored(item, origin, results)
        finding = left_out()
        if skip_reason is not None:
            finding = Finding("time", "skipped", f"its test was skipped: {skip_reason}")
        if skip_reason is not None and not (origins or results):
            return [unreached(item.nodeid, origin, finding, ran_before=False)]
        if skip_reason is None and self._runtime.settings.prune:
            return []  # their entries are dropped
        ids = ("::".join(filter(None, [item.nodeid, each.name])) for each in origins)
        return [unreached(id, own, finding, True) for id, own in zip(ids, origins, strict=True)]

    def failed(self, item: pytest.Item) -> Result:
        """For a test that failed before any case, which a record must not pass off as gone."""
        origin = origin_of(item, _options(item))
        finding = Finding("time", "error", "its test failed before it measured anything")
        return unreached(item.nodeid, origin, finding, ran_before=False)

    def _stored(self, item: pytest.Item, origin: Origin, results: Sequence[Result]) -> list[Origin]:
        measured = {result.origin.key for result in results}
        own_class = self._runtime.devices.class_of(device_of(item))
        origins = {}
        for device_class, name in self.entries_by_test.get(origin.test, ()):
            case = replace(origin, name=name, device_class=device_class)
            # A group's class is that of its devices, followed by its backend and size.
            if device_class.startswith(own_class) and case.key not in measured:
                origins[name] = case
        return list(origins.values())

    def _at_base(
        self,
        origin: Origin,
        results: Sequence[Result],
        trials: Sequence[Trial],
        skipped: bool,
        allowance: float,
    ) -> list[Origin]:
        base = self._sides.base
        assert base
        if any(result.origin.problem for result in results) and not skipped:
            return []  # an operator on ranks, whose test the base has not run
        measured = {result.origin.name for result in results}
        measured |= matching.match_by_site(base, trials, measured)
        names = matching.left_out(base, origin, measured, skipped, allowance)
        return [replace(origin, name=name) for name in names]


def _options(item: pytest.Item) -> CaseOptions:
    try:
        return marked_options(item)
    except pytest.fail.Exception:  # a skipped test may have a marker that was never read
        return CaseOptions()
