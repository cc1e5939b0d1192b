"""The `launch` and `first_call` checks: times on the host, with one metric from each process.

They are too noisy for the usual tolerance, and the best of a few processes is what counts.
"""

import abc
import math
from typing import TYPE_CHECKING

from ...records.finding import Finding
from ...records.metrics import HostTime, Metrics
from ...stats import parameters as params
from ...units import format_seconds
from ..evidence import Evidence
from .check import Check

if TYPE_CHECKING:
    from ...calls.options import CaseOptions


class _HostTime(Check):
    takes_retries = True
    sentence: str  # with places for the time now and before
    slack_us: float

    @abc.abstractmethod
    def metrics_among(self, metrics: Metrics) -> HostTime | None: ...

    def judge(self, evidence: Evidence) -> Finding | None:
        compared = evidence.before_and_now(self.metrics_among)
        if not compared:
            return None
        before, seen = compared
        old = max(before.us, 1e-3)
        new = min(each.us / _host_slowing(before, each) for each in seen)
        spread = params.CLEAR_Z * before.spread
        allowed = math.exp(max(params.HOST_TIME_THRESHOLD, evidence.rule.threshold, spread))
        figures = {"baseline_us": old, "us": round(new, 3)}
        times = format_seconds(new / 1e6), format_seconds(old / 1e6)
        reason = f"{self.name}: {self.sentence.format(*times)}"
        if new > old * allowed + self.slack_us:
            reason += f". That is {new / old - 1:.0%} more, and {allowed - 1:.0%} is allowed"
            settled = evidence.processes >= params.MEDIAN_PROCESSES
            return self.finding("regressed", reason, figures, settled, new / old)
        highest = max(each.us * _host_slowing(each, before) for each in seen)
        gained = highest * allowed + self.slack_us < old
        return self.finding("improved" if gained else "pass", reason, figures)


class LaunchCheck(_HostTime):
    name = "launch"
    default = "accelerator"
    obstacle = "the call waits for the device, or launches too much to queue"
    sentence = "the host takes {} to launch a call, and took {}"
    slack_us = 1.0

    def needs_samples(self, options: "CaseOptions") -> bool:
        return True

    def metrics_among(self, metrics: Metrics) -> HostTime | None:
        return metrics.launch


class FirstCallCheck(_HostTime):
    """It needs a process of its own for each time, which `runner/measuring.py` starts."""

    name = "first_call"
    default = "never"
    sentence = "it takes {} in a new process with empty compiler caches, and took {}"
    slack_us = 5000.0  # a new process meets page faults and disks

    def metrics_among(self, metrics: Metrics) -> HostTime | None:
        return metrics.first_call


def _host_slowing(before: HostTime, now: HostTime) -> float:
    """By the dispatch probe. It only ever excuses, since launching follows it loosely."""
    old = before.probe_us
    new = now.probe_us
    return max(new / old, 1) if old and new else 1
