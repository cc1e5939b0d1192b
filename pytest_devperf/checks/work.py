"""The `work` check: whether a call's counts cost more.

In a timed run a higher cost fails only if the time is worse too, but then by any amount.
"""

import math
import statistics
from typing import TYPE_CHECKING, TypeVar

from ..records.finding import HAS_CHANGED, Finding, Verdict
from ..records.observation import OBSTACLE, Figures, Observation
from ..records.targets import CPU
from ..stats import parameters as params
from ..stats.estimate import Estimate, rounded_change_pct
from ..stats.student import t_quantile
from ..units import format_growth, format_seconds
from . import count_changes
from .causes import counts_explained, slowing_explained, trace_difference
from .check import Check
from .evidence import Evidence

if TYPE_CHECKING:
    from ..observing.subject import Subject

T = TypeVar("T")

_SLACK_US = 1.0  # a few Python calls, which no one minds in however small a case
_GPU_SLACK_US = 4.0  # less than a launch; beside a GPU's work, the host's is partly hidden
_NEXT = "next: "  # before the figures of the call that follows the first
_ALIKE = 0.02  # a next call whose cost is so close to the first's needs no figures of its own


class Work(Check):
    name = "work"
    is_counted = True

    def observe(self, subject: "Subject") -> Observation:
        calls = subject.counted()
        if not calls:
            return Observation({}, {OBSTACLE: subject.obstacle_to_counting})
        seen = count_changes.observation_of(min(calls, key=lambda each: each.counts.cost_us))
        costs = [each.counts.cost_us for each in subject.random_draws()]
        if costs:
            seen.figures["cost_us"] = round(statistics.fmean(costs), 2)
            seen.figures["error"] = round(statistics.stdev(costs) / math.sqrt(len(costs)), 2)
            return seen
        following = subject.following
        first = seen.figures["cost_us"]
        if following and not math.isclose(following.counts.cost_us, first, rel_tol=_ALIKE):
            later = count_changes.observation_of(following)
            seen.figures.update({_NEXT + name: value for name, value in later.figures.items()})
            seen.remarks.update({_NEXT + name: line for name, line in later.remarks.items()})
        return seen

    def outdates(self, stored: Figures, now: Figures, speed_has_moved: bool) -> bool:
        return speed_has_moved

    def only_adds_evidence(self, evidence: Evidence) -> bool:
        return evidence.measurement.is_timed

    def judge(self, evidence: Evidence) -> Finding | None:
        compared = evidence.observed(self.name, "cost_us")
        if not compared:
            return None
        before, [now, *_] = compared
        first = self._compared(evidence, before, now, "")
        later = Observation(_of_the_next(now.figures), _of_the_next(now.remarks))
        following = self._compared(evidence, _of_the_next(before), later, "its next call has ")
        has_news = first.verdict != "regressed" and following.verdict != "pass"
        return following if has_news and following.verdict != first.verdict else first

    def _compared(self, evidence: Evidence, before: Figures, now: Observation, who: str) -> Finding:
        old = before["cost_us"]
        new = now.figures["cost_us"]
        ratio = max(new, _SLACK_US) / max(old, _SLACK_US)
        figures = {"baseline_cost_us": old, "cost_us": new}
        figures["change_pct"] = rounded_change_pct(math.log(ratio))
        changes = count_changes.changes(before, now.figures)
        if changes:
            figures[HAS_CHANGED] = 1
        verdict, settled = _verdict(evidence, before, now.figures)
        if verdict == "pass":
            reason = f"work: {changes or 'no count has changed'}"
            return self.finding(verdict, reason, figures, settled)
        costs = f"from {format_seconds(old / 1e6)} to {format_seconds(new / 1e6)}"
        allowed = f"the tolerance of {evidence.criteria.tolerance_pct:g}%"
        parts = [f"work: its cost went {costs}, beyond {allowed}", changes]
        if not who:  # only the first call has a trace
            parts.append(trace_difference(*evidence.traces))
        if verdict == "regressed" and evidence.estimate:  # it fails only because the time does
            ratio = evidence.estimate.time_ratio
            parts = [*slowing_explained(evidence), *parts]
        elif verdict == "regressed":
            effect = who + format_growth(ratio, "cost")
            parts = [*counts_explained(effect, evidence, before, now), *parts]
        return self.finding(verdict, "; ".join(filter(None, parts)), figures, settled, ratio)


def _verdict(evidence: Evidence, before: Figures, now: Figures) -> tuple[Verdict, bool]:
    """With whether it is settled."""
    old = before["cost_us"]
    new = now["cost_us"]
    error = math.hypot(before.get("error", 0), now.get("error", 0))
    margin = min(old, new) * evidence.criteria.tolerance_pct / 100 + params.CLEAR_Z * error
    slack = _SLACK_US if evidence.criteria.target in (None, CPU) else _GPU_SLACK_US
    if abs(new - old) <= max(margin, slack):
        return "pass", True
    if evidence.measurement.is_timed:
        return _with_the_time(evidence) if new > old else ("pass", True)
    return "regressed" if new > old else "improved", True


def _of_the_next(values: dict[str, T]) -> dict[str, T]:
    own = {name.removeprefix(_NEXT): v for name, v in values.items() if name.startswith(_NEXT)}
    return own or values


def _with_the_time(evidence: Evidence) -> tuple[Verdict, bool]:
    """The verdict on a higher cost, and whether it is settled."""
    estimate = evidence.estimate
    if not estimate or "time" not in (evidence.criteria.checks or ("time",)):
        return "pass", True
    processes = evidence.compared
    is_last = processes >= evidence.rule.most_processes
    if estimate.low > _noise(estimate, processes) and (is_last or processes >= params.WITNESSES):
        return "regressed", True
    plausible = estimate.high + params.PASS_Z * estimate.sampling_error
    is_futile = plausible < _noise(estimate, evidence.rule.most_processes)
    return "pass", is_last or (is_futile and (plausible < 0 or processes >= params.WITNESSES))


def _noise(estimate: Estimate, processes: int) -> float:
    """Only a case whose cost has grown gets this test, so the run's cases don't divide its rate."""
    rate = params.FALSE_ALARM_RATE / 2
    df = estimate.degrees_of_freedom_with(processes)
    return t_quantile(rate, df) * estimate.standard_error_with(processes)
