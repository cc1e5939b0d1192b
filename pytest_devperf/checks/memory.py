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

if TYPE_CHECKING:
    from ..observing.subject import Subject

_LEAST_DRAWS = 4  # that many equal peaks show that the random numbers don't size anything
_MOST_DRAWS = 32  # the mean of a peak that varies by half is then known within a tenth
_LABELS = {"peak_bytes": "peak memory", "heap_bytes": "peak in Python's heap"}


class Memory(Check):
    name = "memory"
    obstacle = "another profiler was running"

    def observe(self, subject: "Subject") -> Observation | None:
        calls = subject.traced_calls()
        peaks = [call.trace.peak_bytes for call in calls if call.trace]
        if not peaks:
            return None
        heap = min(call.heap_bytes for call in calls)
        figures: Figures = {"peak_bytes": min(peaks), "heap_bytes": heap}
        if subject.draws_random_numbers:
            figures |= _over_many_draws(subject)
        differs_by_process = "spread" in subject.expected.get(self.name, {})
        return Observation(figures, varies=differs_by_process or heap > params.HEAP_SLACK_BYTES)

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
            return self.finding("regressed", reason, figures, settled)
        if shrunk:
            return self.finding("improved", f"memory: {'; '.join(shrunk)}", figures)
        now, was = (format_size(figures[name]) for name in ("peak_bytes", "baseline_peak_bytes"))
        return self.finding("pass", f"memory: its peak is {now}, and was {was}", figures)


def _over_many_draws(subject: "Subject") -> Figures:
    """The mean peak and its standard error, from the same seeds in every run."""
    peaks: list[int] = []
    for seed in range(_MOST_DRAWS):
        trace = subject.seeded_call(seed).trace
        peaks.append(trace.peak_bytes if trace else 0)
        differ = subject.conditions.on_any_rank(len(set(peaks)) > 1)
        if len(peaks) == _LEAST_DRAWS and not differ:
            return {"peak_bytes": peaks[0]}
    error = statistics.stdev(peaks) / math.sqrt(len(peaks))
    return {"peak_bytes": round(statistics.fmean(peaks)), "peak_error": round(error)}
