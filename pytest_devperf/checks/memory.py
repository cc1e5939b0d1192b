"""The `memory` check: whether a call's peak has grown, in tensors or in Python's heap."""

import math
import statistics
from typing import TYPE_CHECKING, NamedTuple

from ..records.finding import Finding
from ..records.memory import Holding, MemoryUse
from ..records.observation import Figures, Observation
from ..stats import parameters as params
from ..units import MOST_BLAMED, format_size
from .causes import trace_difference
from .check import Check, size_growth
from .evidence import Evidence
from .places import Spot, grown_most
from .work import Work

if TYPE_CHECKING:
    from ..dry.counting import Counted
    from ..observing.subject import Subject

_PRICE_OF_SPEED = 8 << 20  # bytes; a call that is clearly faster may hold so much more
_LABELS = {
    "peak_bytes": "peak memory",
    "total_bytes": "total memory",
    "heap_bytes": "peak in Python's heap",
}


class _Change(NamedTuple):
    """One figure, before and now."""

    name: str
    old: float
    new: float
    margin: float

    @property
    def has_grown(self) -> bool:
        return self.new > self.old + self.margin

    @property
    def has_shrunk(self) -> bool:
        return self.new < self.old - self.margin

    def __str__(self) -> str:
        verb = "grew" if self.new > self.old else "fell"
        sizes = f"from {format_size(self.old)} to {format_size(self.new)}"
        return f"its {_LABELS[self.name]} {verb} {sizes}"


class Memory(Check):
    name = "memory"
    is_counted = True
    obstacle = "another profiler was running"

    def observe(self, subject: "Subject") -> Observation | None:
        calls = subject.traced_calls()
        peaks = [call.trace.peak_bytes for call in calls if call.trace]
        if not peaks:
            return None
        heap = min(call.heap_bytes for call in calls)
        figures: Figures = {"peak_bytes": min(peaks), "heap_bytes": heap}
        remarks: dict[str, str] = {}
        highest = subject.at_its_peak()
        if highest:
            _add_holdings(highest, figures, remarks)
        if highest and subject.conditions.is_virtual:
            figures["peak_bytes"] = highest.trace.peak_bytes
            figures["total_bytes"] = highest.memory.before_bytes + highest.trace.peak_bytes
            figures["unreached_bytes"] = subject.unreached_bytes
        drawn = [each.trace.peak_bytes for each in subject.random_draws()]
        if drawn:
            figures["peak_bytes"] = round(statistics.fmean(drawn))
            figures["peak_error"] = round(statistics.stdev(drawn) / math.sqrt(len(drawn)))
        differs_by_process = "spread" in subject.expected.get(self.name, {})
        return Observation(figures, remarks, differs_by_process or heap > params.HEAP_SLACK_BYTES)

    def outdates(self, stored: Figures, now: Figures, speed_has_moved: bool) -> bool:
        """The growth that a gain has excused would fail once that gain is the baseline."""
        has_grown = any(now.get(name, 0) > stored.get(name, 0) for name in _LABELS)
        return speed_has_moved and has_grown

    def judge(self, evidence: Evidence) -> Finding | None:
        compared = evidence.observed(self.name, "peak_bytes")
        if not compared:
            return None
        before, seen = compared
        changes = [_change(name, evidence, before, seen) for name in _LABELS if name in before]
        figures = Figures()
        for change in changes:
            figures[f"baseline_{change.name}"] = change.old
            figures[change.name] = change.new
        peak = changes[0]
        grown = [change for change in changes if change.has_grown]
        if peak.has_grown:  # the total holds the peak, so it would be told twice
            grown = [change for change in grown if change.name != "total_bytes"]
        if grown:
            return self._judge_growth(evidence, grown, before, seen[0], figures)
        shrunk = [str(change) for change in changes if change.has_shrunk]
        if shrunk:
            return self.finding("improved", f"memory: {'; '.join(shrunk)}", figures)
        reason = f"memory: its peak is {format_size(peak.new)}, and was {format_size(peak.old)}"
        return self.finding("pass", reason, figures)

    def _judge_growth(
        self,
        evidence: Evidence,
        grown: list[_Change],
        before: Figures,
        now: Observation,
        figures: Figures,
    ) -> Finding:
        names = {change.name for change in grown}
        added = sum(change.new - change.old for change in grown)
        may_be_excused = evidence.criteria.memory_tolerance_pct is None and added <= _PRICE_OF_SPEED
        is_faster, is_clear = _has_become_faster(evidence) if may_be_excused else (False, False)
        if is_clear:
            reason = f"memory: {'; '.join(map(str, grown))}, which its higher speed is worth"
            return self.finding("pass", reason, figures)
        parts = [f"memory: {' and '.join(map(str, grown))}"]
        if "peak_bytes" in names:
            parts.append(_holder(before, now, added))
        parts.append(f"that is beyond memory_tolerance={_tolerance(evidence):g}")
        parts += _at_the_peak(evidence.measurement.description.memory)
        parts.append(trace_difference(*evidence.traces))
        if is_faster:  # more processes may make that clear
            settled = evidence.compared >= evidence.rule.most_processes
        elif names == {"heap_bytes"} or "spread" in before:
            # Other threads allocate in Python's heap too, and inputs may be random.
            settled = evidence.processes >= params.TRIES
        else:
            settled = True
        factor = max(size_growth(change.old, change.new) for change in grown)
        return self.finding("regressed", "; ".join(filter(None, parts)), figures, settled, factor)


def over_capacity(evidence: Evidence) -> Finding | None:
    """A GPU would have run out of memory, whatever the baseline and the selected checks are."""
    description = evidence.measurement.description
    use = description.memory
    total = description.total_memory_bytes
    if not (use and use.capacity_bytes) or total <= use.capacity_bytes:
        return None
    capacity = f"the {evidence.criteria.target} has {format_size(use.capacity_bytes)}"
    parts = [f"memory: it needs {format_size(total)}, and {capacity}"]
    parts += map(_described, use.holdings[:1])
    parts += _at_the_peak(use)
    figures: Figures = {"total_bytes": total, "capacity_bytes": use.capacity_bytes}
    return Finding(Memory.name, "error", "; ".join(parts), figures)


def _tolerance(evidence: Evidence) -> float:
    criteria = evidence.criteria
    if criteria.memory_tolerance_pct is not None:
        return criteria.memory_tolerance_pct
    return params.PAIRED_TOLERANCE_PCT if criteria.target else params.TOLERANCE_PCT


def _change(name: str, evidence: Evidence, before: Figures, seen: list[Observation]) -> _Change:
    old = before[name]
    new = min(each.figures.get(name, 0) for each in seen)
    now = seen[0].figures
    margin = min(old, new) * _tolerance(evidence) / 100
    if name == "peak_bytes":
        is_stated = evidence.criteria.memory_tolerance_pct is not None
        margin += params.MEMORY_SLACK_BYTES if is_stated else params.SMALL_PEAK_BYTES
        errors = before.get("peak_error", 0), now.get("peak_error", 0)
        margin += params.CLEAR_Z * math.hypot(*errors, old * before.get("spread", 0))
    else:
        margin += params.HEAP_SLACK_BYTES
    if name == "total_bytes":  # what other tests' fixtures hold is no change in this one
        margin += abs(now.get("unreached_bytes", 0) - before.get("unreached_bytes", 0))
    return _Change(name, old, new, margin)


def _add_holdings(counted: "Counted", figures: Figures, remarks: dict[str, str]) -> None:
    for holding, line in zip(counted.memory.holdings, counted.memory_lines, strict=True):
        detail = f"{holding.dtype} {holding.shape}".strip()
        key = Spot.at(line.text, holding.operator, holding.module, detail).key
        figures[key] = figures.get(key, 0) + holding.bytes
        remarks.setdefault(key, holding.line)


def _holder(before: Figures, now: Observation, added: float) -> str:
    found = grown_most(before, now, added)
    if not found:
        return ""
    spot = found.spot
    text = f"{spot.operator} holds {format_size(found.amount)}"
    if spot.detail:
        text += f" of {spot.detail}"
    if found.before and found.before.detail != spot.detail:
        text += f" (was {found.before.detail})"
    elif found.before:
        text += f" (was {format_size(found.amount_before)})"
    return text + spot.place(found.line)


def _described(holding: Holding) -> str:
    text = f"{holding.operator} holds {format_size(holding.bytes)}"
    if holding.dtype:
        text += f" of {holding.dtype} {holding.shape}"
    return text + Spot("", "", holding.module, "").place(holding.line)


def _at_the_peak(use: MemoryUse | None) -> list[str]:
    if not (use and use.by_kind):
        return []
    where = f" at {use.peak_line}" if use.peak_line else ""
    return [f"the peak{where} has {use.kinds}", *map(_described, use.holdings[1:MOST_BLAMED])]


def _has_become_faster(evidence: Evidence) -> tuple[bool, bool]:
    """Whether it reads faster beyond the tolerance, and whether that is clear."""
    estimate = evidence.estimate
    if estimate:
        is_faster = evidence.rule.is_gain(estimate)
        return is_faster, is_faster and -estimate.high > params.CLEAR_Z * estimate.standard_error
    work = Work().judge(evidence)
    is_cheaper = bool(work and work.verdict == "improved")
    return is_cheaper, is_cheaper
