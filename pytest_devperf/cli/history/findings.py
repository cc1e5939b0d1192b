"""Changes as people read them: those at one commit together, with what else changed there."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ...records.baseline import software_difference
from ...stats.estimate import change_pct
from ...units import MOST_LISTED, counted
from .summaries import Summary
from .trends import Trend

_NOT_SOFTWARE = {"device_class", "against", "dirty", "commit", "commit_time", "commit_depth"}
Finding = dict[str, Any]


def findings_of(runs: Sequence[Summary], trends: Sequence[Trend]) -> list[Finding]:
    """Oldest first. Each has the `changes` of its cases, the worst first."""
    found: dict[tuple[object, ...], Finding] = {}
    for trend in trends:
        for change in trend.changes:
            first = change.drift[0] if change.drift else change.at - 1
            place = trend.runs[change.at]
            kind = "drift" if change.drift else "step"
            before = runs[trend.runs[first]]
            run = runs[place]
            last = runs[trend.runs[change.drift[1]]] if change.drift else run
            facts: Finding = {"kind": kind, "commit": run.commit, "previous_commit": before.commit}
            facts |= {"last_commit": last.commit, "run": str(run.path), "started": run.started}
            shared = facts | {
                "place": place,
                "remarks": list(_remarks(before, last)),
                "changes": [],
            }
            own = {"id": trend.id, "change_pct": round(change_pct(change.slowdown), 2), **facts}
            own |= {"device_class": trend.key.device_class, "selector": trend.selector}
            own["remarks"] = list(_case_remarks(trend.key.key, before, last))
            found.setdefault((kind, run.commit or place), shared)["changes"].append(own)
    for finding in found.values():
        finding["changes"].sort(key=lambda own: (own["change_pct"], own["id"]))
    return sorted(found.values(), key=lambda finding: (finding["place"], finding["kind"]))


def _remarks(before: Summary, after: Summary) -> Iterator[str]:
    difference = software_difference(*map(_software, (before, after)))
    if difference:
        yield f"the environment changed too: {difference}"
    if before.commit and before.commit == after.commit:
        yield "the run before it has the same commit, so the cause is not in the history"
    if before.environment.get("dirty") or after.environment.get("dirty"):
        yield "a run here had uncommitted changes"


def _case_remarks(key: str, before: Summary, after: Summary) -> Iterator[str]:
    if before.signatures[key] != after.signatures[key]:
        yield f"its inputs changed from {before.signatures[key]} to {after.signatures[key]}"
    if key in after.unjudged:
        yield after.unjudged[key]


def unjudged_of(runs: Sequence[Summary]) -> list[Finding]:
    """The cases that once had a time, and whose latest run has none that can be relied on."""
    latest = {}
    timed = set()
    for run in runs:
        device_class = run.environment.get("device_class")
        for key in run.names:
            latest[device_class, key] = run
            if key not in run.unjudged:
                timed.add((device_class, key))
    return [
        {"id": run.names[key][0], "commit": run.commit, "reason": run.unjudged[key]}
        for (device_class, key), run in latest.items()
        if key in run.unjudged and (device_class, key) in timed
    ]


def _software(run: Summary) -> Mapping[str, str]:
    return {name: str(v) for name, v in run.environment.items() if name not in _NOT_SOFTWARE}


def title(finding: Finding) -> str:
    cases = counted(len(finding["changes"]), "case")
    commit = finding["commit"]
    where = commit[:10] if commit else f"the run of {finding['started']}"
    if finding["kind"] == "drift":
        return f"{cases} drifted, noticeably by {where}"
    return f"{cases} changed at {where}"


def lines(finding: Finding) -> Iterator[str]:
    yield "; ".join([title(finding), *finding["remarks"]])
    changes = finding["changes"]
    several = len({own["device_class"] for own in changes}) > 1
    for own in changes[:MOST_LISTED]:
        name = f"{own['id']} on {own['device_class']}" if several else own["id"]
        yield "; ".join([f"  {own['change_pct']:+7.1f}%  {name}", *own["remarks"]])
    rest = changes[MOST_LISTED:]
    if rest:
        yield f"  and {len(rest):,} more"
    command = bisect_command(changes[0])
    if command:
        yield f"  To find the commit: {command}"


def bisect_command(change: Finding) -> str:
    good = change["previous_commit"]
    bad = change["last_commit"]
    if not (good and bad and good != bad and change["change_pct"] < 0):
        return ""
    return shlex.join(["devperf", "bisect", good[:12], bad[:12], "--", *change["selector"]])
