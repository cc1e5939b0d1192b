"""The metrics that a case leads with."""

import itertools
from collections.abc import Iterator, Sequence

from ..records.prediction import Prediction
from ..records.result import Result
from ..units import counted, format_count, format_seconds, format_size

BOUNDS = {"host": "the host", "link": "its links", "compute": "compute", "memory": "memory"}


class Columns:
    """The metrics that a table of these cases shows. A column that would be empty is left out."""

    def __init__(self, results: Sequence[Result]) -> None:
        is_timed = any(result.timed for result in results)
        untimed = "predicted" if any(result.predicted for result in results) else "cost"
        titles = "latency" if is_timed else untimed, "baseline", "change", "peak memory"
        columns = zip(*map(_cells, results), strict=True)
        self._is_used = [any(cell != "-" for cell in column) for column in columns]
        self.titles = list(itertools.compress((*titles, "utilization"), self._is_used))

    def cells(self, result: Result) -> list[str]:
        return list(itertools.compress(_cells(result), self._is_used))


def _cells(result: Result) -> tuple[str, ...]:
    change = "-" if result.change_pct is None else f"{result.change_pct:+.1f}%"
    peak = "-" if result.peak_memory_bytes is None else format_size(result.peak_memory_bytes)
    return *times(result), change, peak, utilization(result) or "-"


def times(result: Result) -> tuple[str, str]:
    """Now and in the baseline: its latency, or if it isn't timed its cost."""
    if result.timed:
        before = result.baseline_seconds
        return format_seconds(result.timed.seconds), format_seconds(before) if before else "-"
    cost, old_cost = (format_seconds(us / 1e6) if us else "-" for us in result.costs_us)
    return cost, old_cost


def utilization(result: Result) -> str:
    """With the limit that bounds it. Of a model, or of mere overhead, it would say little."""
    if result.predicted:
        return _predicted_utilization(result.predicted)
    if not (result.timed and result.limit):
        return ""
    if result.timed.description.whole_step or result.bound == "overhead":
        return ""
    rate = result.compute_limit
    if result.bound == "compute" and rate and result.compute_utilization_pct:
        return f"{_percent(result.compute_utilization_pct)} of {rate.tflops:.3g} TFLOP/s"
    share = result.utilizations()[0]
    return f"{_percent(share)} of {result.limit.gbps:.4g} GB/s" if share else ""


def _predicted_utilization(predicted: Prediction) -> str:
    if predicted.bound in ("host", "link"):
        return f"bound by {BOUNDS[predicted.bound]}"
    if predicted.bound == "compute":
        return f"{predicted.mfu_pct:.0f}% MFU"
    return f"{predicted.bandwidth_utilization_pct:.0f}% of bandwidth"


def prediction_line(result: Result) -> str:
    predicted = result.predicted
    if not predicted:
        return ""
    parts = [format_seconds(predicted.time_us / 1e6), f"bound by {BOUNDS[predicted.bound]}"]
    parts.append(f"{predicted.mfu_pct:.0f}% MFU")
    parts.append(f"{predicted.bandwidth_utilization_pct:.0f}% of the bandwidth")
    if predicted.exposed_comm_us:
        parts.append(f"{format_seconds(predicted.exposed_comm_us / 1e6)} exposed on links")
    return f"predicted: {', '.join(parts)}"


def further_metrics(result: Result) -> Iterator[str]:
    """Its throughput and its speed-up, where the test asks for them."""
    measurement = result.timed
    if not measurement:
        return
    for unit, count in measurement.description.units.items():
        rate = count / measurement.mean_seconds
        yield f"{rate:{',.0f' if rate >= 100 else '.3g'}} {unit}/s"
    if result.speedup:
        yield f"{result.speedup:.2f}× as fast as {reference_of(result)}"


def counts_line(result: Result) -> str:
    counts = result.counts
    if not counts:
        return ""
    parts = [counted(counts.operators, "operator"), format_size(counts.bytes)]
    parts += [f"{format_count(n)} FLOPs in {dtype}" for dtype, n in counts.flops_by_dtype.items()]
    parts += [f"{kind} ×{traffic.calls}" for kind, traffic in counts.collectives.items()]
    parts += [counted(counts.syncs, "sync"), counted(counts.python_calls, "Python call")]
    return ", ".join(parts)


def reference_of(result: Result) -> str:
    seen = result.measurement.metrics(lambda each: each.speedup) if result.measurement else []
    return (seen[0].reference or "its reference") if seen else ""


def _percent(value: float) -> str:
    return f"{value:.1f}%" if value >= 1 else f"{value:.2g}%"
