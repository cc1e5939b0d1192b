"""What the HTML page of a history shows."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ...reports import page
from ...stats.estimate import change_pct
from . import findings
from .summaries import Summary
from .trends import Trend


def render(
    headline: str,
    remarks: list[str],
    runs: Sequence[Summary],
    trends: Sequence[Trend],
    found: Sequence[findings.Finding],
) -> Iterator[str]:
    labels = [f"{(run.commit or '')[:10]} {run.started}".strip() for run in runs]
    shown = {"headline": headline, "remarks": remarks, "runs": labels}
    worst_first = sorted(
        trends, key=lambda t: (-max([c.slowdown for c in t.changes] or [-9]), t.id)
    )
    texts = ["\n".join(findings.lines(finding)) for finding in found]
    scripts = "dom.js", "charts.js", "trends.js"
    return page.filled("trends.html", scripts, shown | {"findings": texts}, map(_case, worst_first))


def _case(trend: Trend) -> dict[str, Any]:
    microseconds = np.exp(trend.levels) * 1e6
    decimals = 3 - int(np.floor(np.log10(np.median(microseconds))))
    whole = trend.runs[-1] - trend.runs[0] + 1 == len(trend.runs)
    return {
        "id": trend.id,
        "deviceClass": trend.key.device_class,
        "runs": {"first": trend.runs[0]} if whole else {"each": trend.runs},
        "us": microseconds.round(decimals).tolist(),
        "changes": [
            {
                "at": trend.runs[c.at],
                "pct": round(change_pct(c.slowdown), 1),
                "drift": bool(c.drift),
            }
            for c in trend.changes
        ],
    }
