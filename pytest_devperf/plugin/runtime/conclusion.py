"""What a run has come to, before any of it is written or shown."""

from dataclasses import dataclass, field
from typing import Any

import pytest

from ...records.run import Run

RELAY_PLUGIN = "devperf-relay"  # a run that has it is one target's part of another run


@dataclass
class Conclusion:
    run: Run
    problems: tuple[str, ...]  # what fails the run, though no test failed
    tests: dict[str, str] = field(default_factory=dict)  # the node id of each result's test
    labels: dict[str, dict[str, Any]] = field(default_factory=dict)  # for pytest-benchmark


CONCLUSION = pytest.StashKey[Conclusion]()
