"""CSV: a line for each case of each run."""

import csv
import io
import json
from collections.abc import Iterator, Sequence
from typing import Any

from ..records.result import Result
from ..records.run import Run
from .flat_metrics import check_metrics, count_metrics, flat_metrics, roofline_metrics
from .news import fate

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def render(runs: Sequence[Run]) -> Iterator[str]:
    lines = (_columns(run, result) for run in runs for result in run.results)
    for index, columns in enumerate(lines):
        text = io.StringIO()
        csv.writer(text).writerows([*([] if index else [columns]), map(_inert, columns.values())])
        yield text.getvalue()


def _columns(run: Run, result: Result) -> dict[str, Any]:
    return {
        "id": result.id,
        "verdict": result.verdict,
        "operator": result.operator,
        "dtype": result.work.dtype,
        "shapes": json.dumps(result.work.shapes),
        "group": result.work.group,
        "bytes": result.work.total_bytes,
        **flat_metrics(result),
        "reason": result.reason,
        "device_class": result.origin.device_class,
        "started": run.started,
        "recording": fate(result),
        **check_metrics(result),
        **roofline_metrics(result),
        **count_metrics(result),
    }


def _inert(value: Any) -> Any:
    """A spreadsheet would run text that looks like a formula."""
    looks_like_one = isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{value}" if looks_like_one else value
