"""Bencher Metric Format, for `bencher run --adapter json`."""

import json
from collections.abc import Iterator, Sequence

from ..records.result import Result, Run
from ..units import significant
from .figures import figures, quartiles


def render(runs: Sequence[Run]) -> Iterator[str]:
    measured = (result for result in runs[-1].results if result.measurement)
    yield json.dumps({result.id: _measures(result) for result in measured}, indent=1) + "\n"


def _measures(result: Result) -> dict[str, dict[str, float]]:
    low, median, high = (significant(seconds * 1e9) for seconds in quartiles(result))
    measures = {"latency": {"value": median, "lower_value": low, "upper_value": high}}
    if utilization := figures(result)["utilization_pct"]:
        measures["bandwidth-utilization"] = {"value": utilization}
    if (peak := result.peak_memory_bytes) is not None:
        measures["peak-memory"] = {"value": peak}
    return measures
