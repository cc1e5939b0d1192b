"""A case's metrics as flat values, for spreadsheets, dashboards and JUnit XML."""

import statistics

from ..records.result import Result
from ..units import significant


def flat_metrics(result: Result) -> dict[str, float | None]:
    """Those of its speed. Every key is always there, and what wasn't measured is None."""
    seconds = result.timed.seconds if result.timed else None
    gbps = result.work.gbps(seconds) if seconds else None
    bus_factor = result.work.bus_factor
    utilization, baseline_utilization = result.utilizations()
    values = {
        "latency_us": _microseconds(seconds),
        "baseline_latency_us": _microseconds(result.baseline_seconds),
        "change_pct": result.change_pct,
        "detectable_pct": result.detectable_pct,
        "tolerance_pct": result.tolerance_pct,
        "utilization_pct": utilization,
        "baseline_utilization_pct": baseline_utilization,
        "bandwidth_gbps": gbps or None,
        "bus_bandwidth_gbps": gbps * bus_factor if gbps and bus_factor else None,
        "tflops": result.tflops,
    }
    return {name: significant(value) if value else value for name, value in values.items()}


def check_metrics(result: Result) -> dict[str, float | str | None]:
    """Those of the checks beside the time."""
    mean = significant(result.timed.mean_seconds * 1e6) if result.timed else None
    return {
        "mean_latency_us": mean,
        "peak_memory_bytes": result.peak_memory_bytes,
        "failed_checks": " ".join(finding.check for finding in result.failures) or None,
    }


def count_metrics(result: Result) -> dict[str, float | None]:
    names = "operators", "bytes", "flops", "syncs", "python_calls", "cost_us"
    return {f"counted_{name}": getattr(result.counts, name, None) for name in names}


def roofline_metrics(result: Result) -> dict[str, float | str | None]:
    share = result.compute_utilization_pct
    return {
        "bound": result.bound,
        "compute_utilization_pct": significant(share, 4) if share else None,
        "speedup": result.speedup,
    }


def quartiles(result: Result) -> tuple[float, float, float]:
    """The quartiles of its samples, in seconds."""
    samples = result.samples
    low, median, high = statistics.quantiles(samples * 2, method="inclusive")  # needs two
    return low, median, high


def _microseconds(seconds: float | None) -> float | None:
    return seconds * 1e6 if seconds else None
