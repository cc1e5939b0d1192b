"""The `memory` check: whether a call's peak has grown, in tensors or in Python's heap."""

import math
import statistics
from typing import TYPE_CHECKING

from ..records.finding import Finding
from ..records.observation import Figures, Observation
from ..stats import parameters as params
from ..units import format_size
from .causes import trace_difference
from .check import Check
from .evidence import Evidence
from .work import Work

if TYPE_CHECKING:
    from ..observing.subject import Subject

_PRICE_OF_SPEED = 8 << 20  # bytes; a call that is clearly faster may hold so much more
_LABELS = {"peak_bytes": "peak memory", "heap_bytes": "peak in Python's heap"}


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
        drawn = [each.trace.peak_bytes for each in subject.random_draws()]
        if drawn:
            figures["peak_bytes"] = round(statistics.fmean(drawn))
            figures["peak_error"] = round(statistics.stdev(drawn) / math.sqrt(len(drawn)))
        differs_by_process = "spread" in subject.expected.get(self.name, {})
        return Observation(figures, varies=differs_by_process or heap > params.HEAP_SLACK_BYTES)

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
        tolerance = params.TOLERANCE_PCT if given is None else given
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
            if new > old + margin:
                grown[name] = f"its {label} grew {change}, by {format_size(new - old)}"
            elif new < old - margin:
                shrunk.append(f"its {label} fell {change}")
        growth = sum(figures[name] - before[name] for name in grown)
        may_be_excused = given is None and growth <= _PRICE_OF_SPEED
        is_faster, is_clear = _has_become_faster(evidence) if may_be_excused else (False, False)
        if grown and is_clear:
            reason = f"memory: {'; '.join(grown.values())}, which its higher speed is worth"
            return self.finding("pass", reason, figures)
        if grown:
            reason = f"memory: {'; '.join(grown.values())}, beyond memory_tolerance={tolerance:g}"
            assert evidence.baseline
            cause = trace_difference(
                evidence.baseline.trace, evidence.measurement.description.trace
            )
            if cause:
                reason += f"; {cause}"
            # Other threads allocate in Python's heap too, and inputs may be random.
            is_exact = "peak_bytes" in grown and "spread" not in before
            settled = is_exact or evidence.processes >= params.BEST_OF_PROCESSES
            if is_faster:  # more processes may make that clear
                settled = evidence.processes >= evidence.rule.most_processes
            return self.finding("regressed", reason, figures, settled)
        if shrunk:
            return self.finding("improved", f"memory: {'; '.join(shrunk)}", figures)
        now, was = (format_size(figures[name]) for name in ("peak_bytes", "baseline_peak_bytes"))
        return self.finding("pass", f"memory: its peak is {now}, and was {was}", figures)


def _has_become_faster(evidence: Evidence) -> tuple[bool, bool]:
    """Whether it reads faster beyond the tolerance, and whether that is clear."""
    estimate = evidence.estimate
    if estimate:
        is_faster = evidence.rule.is_gain(estimate)
        return is_faster, is_faster and -estimate.high > params.CLEAR_Z * estimate.standard_error
    work = Work().judge(evidence)
    is_cheaper = bool(work and work.verdict == "improved")
    return is_cheaper, is_cheaper
