"""The figure that a case leads with, which depends on what bounds it."""

from collections.abc import Iterator

from ..records.result import Result
from ..units import counted, format_count, format_seconds, format_size


def leading(result: Result) -> tuple[str, str, str]:
    """What bounds it, and its figure now and in the baseline."""
    measurement = result.timed
    if not measurement:
        now, before = (format_seconds(us / 1e6) if us else "-" for us in result.costs_us)
        return "cost" if result.counts else "-", now, before
    times = (measurement.seconds, result.baseline_seconds)
    bound = result.bound or "-"
    share = result.compute_utilization_pct if bound == "compute" else result.utilizations()[0]
    if measurement.description.whole_step or bound == "overhead" or not share:
        now, before = (format_seconds(seconds) if seconds else "-" for seconds in times)
    else:
        now, before = (
            _percent(share * measurement.seconds / each) if each else "-" for each in times
        )
    is_link = bound == "memory" and result.work.medium != "memory"
    return "link" if is_link else bound, now, before


def further_figures(result: Result) -> Iterator[str]:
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
    seen = result.measurement.observations("speedup") if result.measurement else []
    return seen[0].remarks.get("reference", "its reference") if seen else ""


def _percent(value: float) -> str:
    """With three digits at least, so that two of these show the change between them."""
    return f"{value:.2f}%" if value >= 1 else f"{value:#.3g}%"
