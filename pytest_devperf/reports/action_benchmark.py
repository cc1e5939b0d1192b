"""What github-action-benchmark reads with `tool: customSmallerIsBetter`."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from ..records.result import Result
from ..records.run import Run
from ..units import significant
from .explanation import full_reason
from .flat_metrics import quartiles


def render(runs: Sequence[Run]) -> Iterator[str]:
    entries = [_entry(result) for result in runs[-1].results if result.timed or result.counts]
    yield json.dumps(entries, indent=1) + "\n"


def _entry(result: Result) -> dict[str, Any]:
    if result.timed:
        low, median, high = (seconds * 1e6 for seconds in quartiles(result))
        time = {"unit": "us", "value": significant(median), "range": f"± {(high - low) / 2:.3g}"}
    else:
        unit = "us (predicted)" if result.predicted else "us of cost"
        time = {"unit": unit, "value": result.costs_us[0]}
    return {"name": result.id, **time, "extra": f"{result.verdict}: {full_reason(result)}"}
