"""The `memory` check: whether a call's peak has grown, in tensors or in Python's heap."""

import math
import statistics
from typing import TYPE_CHECKING

from ..records.finding import Finding
from ..records.memory import Holding, MemoryUse
from ..records.observation import Figures, Observation
from ..stats import parameters as params
from ..units import MOST_BLAMED, format_size
from .causes import trace_difference
from .check import Check, growth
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
        allowed = 1 + params.TOLERANCE_PCT / 100
        has_grown = any(now.get(name, 0) > allowed * stored.get(name, 0) for name in _LABELS)
        return speed_has_moved and has_grown

    def judge(self, evidence: Evidence) -> Finding | None:
        given = evidence.criteria.memory_tolerance_pct
        compared = evidence.observed("memory", "peak_bytes")
        if not compared:
            return None
        before, seen = compared
        usual = params.PAIRED_TOLERANCE_PCT if evidence.criteria.target else params.TOLERANCE_PCT
        tolerance = usual if given is None else given
        slack = {
            "peak_bytes": params.SMALL_PEAK_BYTES if given is None else params.MEMORY_SLACK_BYTES
        }
        figures = Figures()
        grown = {}
        shrunk = []
        for name, label in _LABELS.items():
            if name not in before:
                continue
            old = before[name]
            new = min(each.figures.get(name, 0) for each in seen)
            figures |= {f"baseline_{name}": old, name: new}
            change = f"from {format_size(old)} to {format_size(new)}"
            margin = min(old, new) * tolerance / 100 + slack.get(name, params.HEAP_SLACK_BYTES)
            if name == "peak_bytes":
                errors = before.get("peak_error", 0), seen[0].figures.get("peak_error", 0)
                margin += params.CLEAR_Z * math.hypot(*errors, old * before.get("spread", 0))
            if name == "total_bytes":  # what other tests' fixtures hold is no change in this one
                others = seen[0].figures.get("unreached_bytes", 0) - before.get(
                    "unreached_bytes", 0
                )
                margin += abs(others)
            if new > old + margin:
                grown[name] = f"its {label} grew {change}"
            elif new < old - margin:
                shrunk.append(f"its {label} fell {change}")
        if "peak_bytes" in grown:
            grown.pop("total_bytes", None)
        added = sum(figures[name] - before[name] for name in grown)
        may_be_excused = given is None and added <= _PRICE_OF_SPEED
        is_faster, is_clear = _has_become_faster(evidence) if may_be_excused else (False, False)
        if grown and is_clear:
            reason = f"memory: {'; '.join(grown.values())}, which its higher speed is worth"
            return self.finding("pass", reason, figures)
        if grown:
            parts = [f"memory: {' and '.join(grown.values())}"]
            if "peak_bytes" in grown:
                parts.append(_holder(before, seen[0], added))
            parts.append(f"that is beyond memory_tolerance={tolerance:g}")
            parts += _at_the_peak(evidence.measurement.description.memory)
            assert evidence.baseline
            traces = evidence.baseline.trace, evidence.measurement.description.trace
            reason = "; ".join(filter(None, [*parts, trace_difference(*traces)]))
            # Other threads allocate in Python's heap too, and inputs may be random.
            is_exact = grown.keys() != {"heap_bytes"} and "spread" not in before
            settled = is_exact or evidence.processes >= params.TRIES
            if is_faster:  # more processes may make that clear
                settled = evidence.processes >= evidence.rule.most_processes
            factor = max(growth(before[name], figures[name]) for name in grown)
            return self.finding("regressed", reason, figures, settled, factor)
        if shrunk:
            return self.finding("improved", f"memory: {'; '.join(shrunk)}", figures)
        now, was = (format_size(figures[name]) for name in ("peak_bytes", "baseline_peak_bytes"))
        return self.finding("pass", f"memory: its peak is {now}, and was {was}", figures)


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
