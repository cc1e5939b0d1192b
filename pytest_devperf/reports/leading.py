"""The figure that a case leads with, which depends on what bounds it."""

from collections.abc import Iterator

from ..records.result import Result
from ..units import format_seconds


def leading(result: Result) -> tuple[str, str, str]:
    """What bounds it, and its figure now and in the baseline."""
    measurement = result.timed
    if not measurement:
        return "-", "-", "-"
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


def reference_of(result: Result) -> str:
    seen = result.measurement.observations("speedup") if result.measurement else []
    return seen[0].remarks.get("reference", "its reference") if seen else ""


def _percent(value: float) -> str:
    """With three digits at least, so that two of these show the change between them."""
    return f"{value:.2f}%" if value >= 1 else f"{value:#.3g}%"
