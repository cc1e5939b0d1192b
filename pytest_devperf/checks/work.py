"""The `work` check: whether a call's counts cost more.

In a timed run a higher cost fails only if the time is worse too, but then by any amount.
"""

import math
import statistics
import zlib
from typing import TYPE_CHECKING

from ..records.counts import Site
from ..records.finding import Finding, Verdict
from ..records.observation import OBSTACLE, Figures, Observation
from ..stats import parameters as params
from ..stats.estimate import Estimate, change_pct
from ..stats.student import t_quantile
from ..units import format_beside, format_count, format_seconds, format_size, significant
from .causes import trace_difference
from .check import Check
from .evidence import Evidence

if TYPE_CHECKING:
    from ..observing.subject import Subject

_TOTALS = "cost_us", "operators", "views", "bytes", "flops", "comparisons", "python_calls"
_NOUNS = {"python_calls": "Python calls", "flops": "FLOPs"}
_STORED_SITES = 12  # a baseline keeps the costliest, to tell where a cost has grown
_SLACK_US = 1.0  # a few Python calls, which no one minds in however small a case


class Work(Check):
    name = "work"
    is_counted = True

    def observe(self, subject: "Subject") -> Observation:
        calls = subject.counted()
        if not calls:
            return Observation({}, {OBSTACLE: subject.obstacle_to_counting})
        counted = min(calls, key=lambda each: each.counts.cost_us)
        counts = counted.counts
        figures: Figures = {name: getattr(counts, name) for name in _TOTALS}
        figures |= {f"flops in {dtype}": n for dtype, n in counts.flops_by_dtype.items()}
        costs = [each.counts.cost_us for each in subject.random_draws()]
        if costs:
            figures["cost_us"] = round(statistics.fmean(costs), 2)
            figures["error"] = round(statistics.stdev(costs) / math.sqrt(len(costs)), 2)
        remarks: dict[str, str] = {}
        for site, line in list(zip(counts.sites, counted.lines, strict=True))[:_STORED_SITES]:
            # By its text, since a line's number changes with each edit above it.
            key = f"@{zlib.crc32(f'{site.module} {line.text}'.encode()) >> 12:05x}"
            figures[key] = significant(figures.get(key, 0) + site.cost_us, 3)
            remarks.setdefault(key, _described(site))
        kept = {name: value for name, value in figures.items() if value or name == "cost_us"}
        return Observation(kept, remarks)

    def outdates(self, stored: Figures, now: Figures, speed_has_moved: bool) -> bool:
        return speed_has_moved

    def only_adds_evidence(self, evidence: Evidence) -> bool:
        return evidence.measurement.is_timed

    def judge(self, evidence: Evidence) -> Finding | None:
        compared = evidence.observed(self.name, "cost_us")
        if not compared:
            return None
        before, [now, *_] = compared
        old = before["cost_us"]
        new = now.figures["cost_us"]
        loss = math.log(max(new, _SLACK_US) / max(old, _SLACK_US))
        figures = {"baseline_cost_us": old, "cost_us": new}
        figures["change_pct"] = round(change_pct(loss), 2) + 0.0  # this turns -0.0 into 0.0
        tolerance = evidence.criteria.tolerance_pct
        error = math.hypot(before.get("error", 0), now.figures.get("error", 0))
        margin = max(min(old, new) * tolerance / 100 + params.CLEAR_Z * error, _SLACK_US)
        changes = _changes(before, now.figures)
        if abs(new - old) <= margin:
            reason = f"work: {', '.join(changes) or 'no count has changed'}"
            return self.finding("pass", reason, figures)
        size = format_beside(100 * abs(new - old) / max(old, _SLACK_US), tolerance)
        costs = f"from {format_seconds(old / 1e6)} to {format_seconds(new / 1e6)}"
        reason = f"work: its cost {'rose' if new > old else 'fell'} {size}%, {costs}"
        verdict: Verdict = "regressed" if new > old else "improved"
        settled = True
        if evidence.measurement.is_timed:
            verdict, settled = _with_the_time(evidence) if new > old else ("pass", True)
        if verdict == "regressed":
            reason += f", beyond the tolerance of {tolerance:g}%"
        if verdict == "regressed" and evidence.estimate:
            reason += f", and it is {-change_pct(evidence.estimate.loss):.1f}% slower"
        assert evidence.baseline
        traces = evidence.baseline.trace, evidence.measurement.description.trace
        place = _grown_most(before, now) if new > old else ""
        parts = reason, ", ".join(changes), place, trace_difference(*traces)
        return self.finding(verdict, "; ".join(filter(None, parts)), figures, settled)


def _with_the_time(evidence: Evidence) -> tuple[Verdict, bool]:
    """The verdict on a higher cost, and whether it is settled."""
    estimate = evidence.estimate
    if not estimate or "time" not in (evidence.criteria.checks or ("time",)):
        return "pass", True
    processes = evidence.processes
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


def _changes(before: Figures, now: Figures) -> list[str]:
    """Such as `operators 12 → 40`. FLOPs are given by dtype."""
    names = [*_TOTALS[1:], *sorted(n for n in before.keys() | now.keys() if " in " in n)]
    changes = []
    for name in names:
        old = before.get(name, 0)
        new = now.get(name, 0)
        if old != new and name != "flops":
            shown = format_size if name == "bytes" else format_count
            noun = _NOUNS.get(name, name.replace("flops", "FLOPs"))
            changes.append(f"{noun} {shown(old)} → {shown(new)}")
    return changes


def _grown_most(before: Figures, now: Observation) -> str:
    """A site that the baseline doesn't list may have cost as much as the least that it does."""
    listed = [cost for key, cost in before.items() if key.startswith("@")]
    unlisted = min(listed) if len(listed) == _STORED_SITES else 0
    gains = {key: now.figures.get(key, 0) - before.get(key, unlisted) for key in now.remarks}
    key = max(gains, key=gains.__getitem__, default="")
    growth = now.figures["cost_us"] - before["cost_us"]
    if not key or gains[key] < params.LEAST_BLAME * growth:
        return ""
    return f"it grew most in {now.remarks[key]}"


def _described(site: Site) -> str:
    text = site.operator or "Python"
    if site.line:
        text += f" at {site.line}"
    return f"{text}, in {site.module}" if site.module else text
