"""The `memory` check: whether a call's peak has grown, in tensors or in Python's heap."""

import math
from typing import NamedTuple

from ...records.finding import Finding
from ...records.memory import Holding, MemoryUse
from ...records.metrics import MemoryMetrics, Metrics
from ...stats import parameters as params
from ...units import MOST_BLAMED, format_size
from ..evidence import Evidence
from ..reasons.call_sites import grown_most, location
from ..reasons.causes import trace_difference
from .check import Check, size_growth
from .work import WorkCheck

_PRICE_OF_SPEED = 8 << 20  # bytes; a call that is clearly faster may hold so much more
_LABELS = {
    "peak_bytes": "peak memory",
    "total_bytes": "total memory",
    "heap_bytes": "peak in Python's heap",
}


class _Change(NamedTuple):
    """One metric, before and now."""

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


class MemoryCheck(Check):
    name = "memory"
    is_counted = True
    obstacle = "another profiler was running"

    def outdates(self, stored: Metrics, now: Metrics, speed_has_moved: bool) -> bool:
        """The growth that a gain has excused would fail once that gain is the baseline."""
        sizes = ((_size(stored.memory, name), _size(now.memory, name)) for name in _LABELS)
        return speed_has_moved and any(new > old for old, new in sizes)

    def judge(self, evidence: Evidence) -> Finding | None:
        compared = evidence.before_and_now(lambda each: each.memory)
        if not compared:
            return None
        before, seen = compared
        names = (name for name in _LABELS if getattr(before, name) is not None)
        changes = [_change(name, evidence, before, seen) for name in names]
        figures: dict[str, float] = {}
        for change in changes:
            figures[f"baseline_{change.name}"] = change.old
            figures[change.name] = change.new
        peak = changes[0]
        if before.total_bytes and evidence.criteria.memory_tolerance_pct is None:
            changes = changes[1:]  # a user of that GPU notices only the total
        grown = [change for change in changes if change.has_grown]
        if peak in grown:  # the total holds the peak, so it would be told twice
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
        before: MemoryMetrics,
        now: MemoryMetrics,
        figures: dict[str, float],
    ) -> Finding:
        names = {change.name for change in grown}
        added = sum(change.new - change.old for change in grown)
        may_be_excused = evidence.criteria.memory_tolerance_pct is None and added <= _PRICE_OF_SPEED
        is_faster, is_clear = _has_become_faster(evidence) if may_be_excused else (False, False)
        if is_clear:
            reason = f"memory: {'; '.join(map(str, grown))}, which its higher speed is worth"
            return self.finding("pass", reason, figures)
        parts = [f"memory: {' and '.join(map(str, grown))}"]
        if "peak_bytes" in names or ("total_bytes" in names and now.peak_bytes > before.peak_bytes):
            parts.append(_holder(before, now, added))
        parts.append(
            f"that is beyond memory_tolerance={evidence.criteria.allowed_memory_growth_pct:g}"
        )
        parts += _at_the_peak(evidence.measurement.description.memory)
        parts.append(trace_difference(*evidence.traces))
        if is_faster:  # more processes may make that clear
            settled = evidence.compared >= evidence.rule.most_processes
        elif names == {"heap_bytes"} or before.spread:
            # Other threads allocate in Python's heap too, and inputs may be random.
            settled = evidence.processes >= params.MEDIAN_PROCESSES
        else:
            settled = True
        factor = max(size_growth(change.old, change.new) for change in grown)
        return self.finding("regressed", "; ".join(filter(None, parts)), figures, settled, factor)


def over_capacity(evidence: Evidence) -> Finding | None:
    """A GPU would have run out of memory, whatever the baseline and the selected checks are."""
    description = evidence.measurement.description
    use = description.memory
    if not (use and use.capacity_bytes):
        return None
    total = description.total_memory_bytes
    reserved = use.reserved_bytes or total
    if reserved <= use.capacity_bytes:
        return None
    capacity = f"the {evidence.criteria.target} has {format_size(use.capacity_bytes)} for tensors"
    parts = [f"memory: it needs {format_size(min(total, reserved))}, and {capacity}"]
    if total <= use.capacity_bytes:
        parts = [
            f"memory: its {format_size(total)} are too fragmented to fit, and {capacity}",
            "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True may help",
        ]
    parts += map(_described, use.holdings[:1])
    parts += _at_the_peak(use)
    figures: dict[str, float] = {"total_bytes": total, "capacity_bytes": use.capacity_bytes}
    return Finding(MemoryCheck.name, "error", "; ".join(parts), figures, kind="cannot run")


def _size(memory: MemoryMetrics | None, name: str) -> int:
    return getattr(memory, name, None) or 0


def _change(
    name: str, evidence: Evidence, before: MemoryMetrics, seen: list[MemoryMetrics]
) -> _Change:
    old = _size(before, name)
    new = min(_size(each, name) for each in seen)
    now = seen[0]
    share = evidence.criteria.allowed_memory_growth_pct / 100
    margin = min(old, new) * share
    if name == "peak_bytes":
        is_stated = evidence.criteria.memory_tolerance_pct is not None
        margin += params.MEMORY_SLACK_BYTES if is_stated else params.SMALL_PEAK_BYTES
        error = math.hypot(before.peak_error, now.peak_error, old * before.spread)
        margin += params.CLEAR_Z * error
    else:
        margin += params.HEAP_SLACK_BYTES
    if name == "total_bytes":  # what other tests' fixtures hold is no change in this one
        margin += abs(now.unreached_bytes - before.unreached_bytes)
        margin -= min(now.unreached_bytes, before.unreached_bytes) * share
        margin += params.CLEAR_Z * math.hypot(before.peak_error, now.peak_error)
    return _Change(name, old, new, margin)


def _holder(before: MemoryMetrics, now: MemoryMetrics, added: float) -> str:
    found = grown_most(before.sites, now.sites, added)
    if not found:
        return ""
    site = found.now
    text = f"{site.operator} holds {format_size(site.amount)}"
    if site.detail:
        text += f" of {site.detail}"
    if found.before and found.before.detail != site.detail:
        text += f" (was {found.before.detail})"
    elif found.before:
        text += f" (was {format_size(found.amount_before)})"
    return text + found.location


def _described(holding: Holding) -> str:
    text = f"{holding.operator} holds {format_size(holding.bytes)}"
    if holding.dtype:
        text += f" of {holding.dtype} {holding.shape}"
    return text + location(holding.line, holding.module)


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
    work = WorkCheck().judge(evidence)
    is_cheaper = bool(work and work.verdict == "improved")
    return is_cheaper, is_cheaper
