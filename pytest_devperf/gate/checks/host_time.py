"""The `launch` and `first_call` checks: times on the host, with one figure from each process.

They are too noisy for the usual tolerance, and the best of a few processes is what counts.
"""

import math

from ...records.finding import Finding
from ...records.observation import Figures
from ...stats import parameters as params
from ...units import format_seconds
from ..evidence import Evidence


def launch(evidence: Evidence) -> Finding | None:
    what = "the host takes {} to launch a call, and took {}"
    return _check(evidence, "launch", what, params.LAUNCH_SLACK_US)


def first_call(evidence: Evidence) -> Finding | None:
    what = "it takes {} in a new process with empty compiler caches, and took {}"
    return _check(evidence, "first_call", what, params.FIRST_CALL_SLACK_US)


def _check(evidence: Evidence, name: str, what: str, slack: float) -> Finding | None:
    if not (compared := evidence.observed(name, "us")):
        return None
    before, seen = compared
    old = max(before["us"], 1e-3)
    new = min(each.figures["us"] / _host_slowing(before, each.figures) for each in seen)
    spread = params.HOST_TIME_Z * before.get("spread", 0)
    allowed = max(params.HOST_TIME_THRESHOLD, evidence.rule.threshold, spread)
    figures = {"baseline_us": old, "us": round(new, 3)}
    reason = f"{name}: {what.format(format_seconds(new / 1e6), format_seconds(old / 1e6))}"
    if new > old * math.exp(allowed) + slack:
        reason += f". That is {new / old - 1:.0%} more, and {math.expm1(allowed):.0%} is allowed"
        settled = evidence.processes >= params.BEST_OF_PROCESSES
        return Finding(name, "regressed", reason, figures, settled)
    highest = max(each.figures["us"] * _host_slowing(each.figures, before) for each in seen)
    gained = highest * math.exp(allowed) + slack < old
    return Finding(name, "improved" if gained else "pass", reason, figures)


def _host_slowing(before: Figures, now: Figures) -> float:
    """By the dispatch probe. It only ever excuses, since launching follows it loosely."""
    old, new = before.get("probe_us"), now.get("probe_us")
    return max(new / old, 1) if old and new else 1
