"""Getting a test's results from the process that ran it to the one that reports."""

import os
from typing import Any, NamedTuple

import pytest

from ...records.codec import decode, encode
from ...records.result import Result
from ...verdicts.baselines.store import BaselineStore


class CaseResults(NamedTuple):
    results: list[Result]
    labels: dict[str, Any]  # for pytest-benchmark's table


class Delivery:
    """Hands results over directly within one process, and on the test's report between two."""

    def __init__(self, config: pytest.Config, store: BaselineStore) -> None:
        self._store = store
        self._reporter = None if hasattr(config, "workerinput") else os.getpid()
        self._waiting: dict[str, CaseResults] = {}

    def send(self, report: pytest.TestReport, parcel: CaseResults) -> None:
        if os.getpid() == self._reporter:
            self._waiting[report.nodeid] = parcel
        else:  # under xdist or after a fork, the report carries them, as builtin types
            vars(report)["devperf"] = encode(parcel)

    def receive(self, report: pytest.TestReport) -> CaseResults | None:
        carried = vars(report).pop("devperf", None)
        if carried:
            results, labels = carried
            return CaseResults([self._store.sharing(decode(Result, r)) for r in results], labels)
        return self._waiting.pop(report.nodeid, None) if report.when == "teardown" else None
