"""Finding the entry that a renamed or moved test has left behind."""

import collections
import contextlib
import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from ..errors import CaseError, Infeasible
from ..measure.prepared import Request
from ..records.keys import closest, distance
from ..records.measurement import Signature
from ..records.result import Origin
from ..store.baselines import BaselineStore, possible_tests
from ..workers.remote import RemoteTest
from .case_run import CaseRun
from .fresh import FreshProcesses

_SLOT = 1  # the first confirming process


class _Survey(NamedTuple):
    gone: dict[Signature, list[str]]
    keys_by_test: dict[str, list[str]]
    newcomers: list[tuple[str, int]]  # the tests that have no entry


class Renames:
    """Matches a case without an entry to a gone one, if neither has another equally close match.

    Other new tests show their signatures only as they run, so a worker runs those that compete.
    """

    def __init__(
        self,
        store: BaselineStore,
        head: FreshProcesses,
        gone: Callable[[Iterable[str]], list[str]],
        tests: Mapping[tuple[str, int], bool],
    ) -> None:
        """`tests` has each selected test with its ranks, and whether a worker may run it."""
        self._store, self._head, self._gone, self._tests = store, head, gone, tests
        self._cases: dict[tuple[str, str], dict[str, Signature] | None] = {}

    def match(self, run: CaseRun, signature: Signature) -> list[str]:
        """The entry's key. Several are ambiguous, and so is one that is followed by a rival's."""
        origin = run.origin
        gone, siblings, newcomers = self._survey(origin.device_class)
        entries = self._store.entries(origin.device_class)
        candidates = list(gone.get(signature, ()))
        alike = [
            key for key in siblings.get(origin.test, ()) if entries[key].signature == signature
        ]
        if alike and (present := self._cases_of(run, origin.test)):
            candidates += (key for key in alike if key not in present)
        if len(found := closest(origin.key, candidates)) != 1:
            return found
        apart = distance(origin.key, old := found[0])
        near = (test for test, ranks in newcomers if ranks == origin.ranks and test != origin.test)
        tests = [test for test in near if distance(test, old, with_name=False) <= apart]
        tests += [origin.test] * bool(origin.name and apart > distance(origin.key, old, False))
        rivals = [key for test in tests for key in self._rivals(run, test, signature, entries)]
        return [old, *(key for key in closest(old, {origin.key, *rivals}) if key != origin.key)]

    def _rivals(
        self, run: CaseRun, test: str, signature: Signature, entries: Collection[str]
    ) -> list[str]:
        if (cases := self._cases_of(run, test)) is None:
            return [test] * (test != run.origin.test)  # what can't be run may be one
        return [key for key, own in cases.items() if own == signature and key not in entries]

    @functools.cache  # noqa: B019 - there is one of these in a run
    def _survey(self, device_class: str) -> _Survey:
        entries = self._store.entries(device_class)
        gone, by_test = collections.defaultdict(list), collections.defaultdict(list)
        for key in self._gone(entries):
            gone[entries[key].signature].append(key)
        for key in entries:
            for test, _ in possible_tests(key):
                by_test[test].append(key)
        return _Survey(gone, by_test, [each for each in self._tests if each[0] not in by_test])

    def _cases_of(self, run: CaseRun, test: str) -> dict[str, Signature] | None:
        """The signature of each of its cases, by key. None if a worker can't tell."""
        origin = replace(run.origin, test=test, problem=None)
        if (test, origin.device) not in self._cases:
            self._cases[test, origin.device] = None
            if self._tests.get((test, origin.ranks)) and not origin.only_here:
                with contextlib.suppress(CaseError):
                    self._cases[test, origin.device] = self._run(origin, run.rerun_seconds())
        return self._cases[test, origin.device]

    def _run(self, origin: Origin, allowance: float) -> dict[str, Signature]:
        test, cases = RemoteTest(self._head.start(_SLOT, origin.ranks), origin, allowance), {}
        while offer := test.offer:
            key = replace(origin, name=offer.options.name).key
            with contextlib.suppress(Infeasible):
                cases[key] = test.open(Request(thorough=False)).description.signature
            test.advance()
        return cases
