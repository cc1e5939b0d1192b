"""Version 0 of Bencher Metric Format, which any project reads by `bencher run --adapter json`."""

import json
from collections.abc import Iterator, Sequence

from ..records.result import Result
from ..records.run import Run
from ..units import shortened, significant
from .flat_metrics import flat_metrics, quartiles

_LONGEST_NAME = 1000  # Bencher takes 1,024 characters, and a hash follows


def render(runs: Sequence[Run]) -> Iterator[str]:
    measured = (result for result in runs[-1].results if result.timed or result.counts)
    measures = {shortened(result.id, _LONGEST_NAME): _measures(result) for result in measured}
    yield json.dumps(measures, indent=1) + "\n"


def _measures(result: Result) -> dict[str, dict[str, float]]:
    if result.timed:
        low, median, high = (significant(seconds * 1e9) for seconds in quartiles(result))
        measures = {"latency": {"value": median, "lower_value": low, "upper_value": high}}
    else:
        name = "predicted-time" if result.predicted else "cost"
        measures = {name: {"value": result.costs_us[0] or 0}}
    utilization = flat_metrics(result)["utilization_pct"]
    if utilization:
        measures["bandwidth-utilization"] = {"value": utilization}
    peak = result.peak_memory_bytes
    if peak is not None:
        measures["peak-memory"] = {"value": peak}
    return measures
