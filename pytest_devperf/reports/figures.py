"""A case's figures as flat values, for spreadsheets, dashboards and JUnit XML."""

import statistics

from ..records.result import Result
from ..units import significant


def figures(result: Result) -> dict[str, float | None]:
    """Every key is always there. What wasn't measured is None."""
    seconds = result.measurement.seconds if result.measurement else None
    gbps = seconds and result.work.gbps(seconds)
    utilization, baseline_utilization = result.utilizations()
    values = {
        "latency_us": seconds and seconds * 1e6,
        "baseline_latency_us": (before := result.baseline_seconds) and before * 1e6,
        **{key: getattr(result, key) for key in ("change_pct", "detectable_pct", "tolerance_pct")},
        "utilization_pct": utilization,
        "baseline_utilization_pct": baseline_utilization,
        "bandwidth_gbps": gbps or None,
        "bus_bandwidth_gbps": gbps and result.work.bus_factor and gbps * result.work.bus_factor,
        "tflops": result.tflops,
    }
    return {name: value and significant(value) for name, value in values.items()}


def later_figures(result: Result) -> dict[str, float | str | None]:
    """These come last in a table, so that its earlier columns keep their places."""
    mean = significant(result.measurement.mean_seconds * 1e6) if result.measurement else None
    failed = " ".join(finding.check for finding in result.failures) or None
    peak = result.peak_memory_bytes
    values = {"mean_latency_us": mean, "peak_memory_bytes": peak, "failed_checks": failed}
    return values | roof_figures(result)


def roof_figures(result: Result) -> dict[str, float | str | None]:
    share = result.compute_utilization_pct
    rounded = share and significant(share, 4)
    return {"bound": result.bound, "compute_utilization_pct": rounded, "speedup": result.speedup}


def quartiles(result: Result) -> tuple[float, float, float]:
    """The quartiles of its samples, in seconds."""
    samples = result.samples
    low, median, high = statistics.quantiles(samples * 2, method="inclusive")  # needs two
    return low, median, high
