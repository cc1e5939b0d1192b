"""The `comm` check: whether there are more collectives, or more bytes in them. Both are exact."""

import collections
from collections.abc import Iterator

from ...records.finding import Finding
from ...records.metrics import CommMetrics, Metrics
from ...units import counted, format_size
from ..evidence import Evidence
from ..reasons.call_sites import grown_most
from .check import Check, count_growth, size_growth


class CommCheck(Check):
    name = "comm"
    default = "target"
    is_counted = True

    def outdates(self, stored: Metrics, now: Metrics, speed_has_moved: bool) -> bool:
        """It has no tolerance, so no small changes can add up."""
        return stored.comm != now.comm

    def judge(self, evidence: Evidence) -> Finding | None:
        compared = evidence.before_and_now(lambda each: each.comm)
        if not compared:
            return None
        before, [now, *_] = compared
        figures: dict[str, float] = {"calls": now.calls, "bytes": now.bytes}
        figures |= {"baseline_calls": before.calls, "baseline_bytes": before.bytes}
        counts = f"it makes {_described(now)}; it made {_described(before)}"
        growths = list(_growths(before, now))
        if growths:
            parts = f"comm: {' and '.join(growths)}", _call_site(before, now), counts
            factors = count_growth(before.calls, now.calls), size_growth(before.bytes, now.bytes)
            if before.link_bytes:
                factors = factors[0], size_growth(before.link_bytes, now.link_bytes)
            reason = "; ".join(filter(None, parts))
            if not evidence.criteria.fails_on_comm:
                return self.finding("pass", reason, figures, kind="news")
            return self.finding("regressed", reason, figures, factor=max(factors))
        has_fallen = now.calls < before.calls or now.bytes < before.bytes
        has_fallen = has_fallen and evidence.criteria.fails_on_comm
        return self.finding("improved" if has_fallen else "pass", f"comm: {counts}", figures)


def _growths(before: CommMetrics, now: CommMetrics) -> Iterator[str]:
    if now.calls > before.calls:
        yield f"{counted(now.calls, 'collective')}, from {before.calls}"
    if before.link_bytes and now.link_bytes > before.link_bytes:
        yield f"{format_size(now.link_bytes)} on the links, from {format_size(before.link_bytes)}"
    elif now.bytes > before.bytes and not (before.link_bytes and now.link_bytes):
        yield f"{format_size(now.bytes)} in collectives, from {format_size(before.bytes)}"


def _call_site(before: CommMetrics, now: CommMetrics) -> str:
    if now.bytes > before.bytes:
        found = grown_most(before.bytes_by_site, now.bytes_by_site, growth=0)
    else:
        found = grown_most(before.calls_by_site, now.calls_by_site, growth=0)
    if not found:
        return ""
    kind = found.now.operator
    dtype = found.now.detail
    what = f"{kind} in {dtype} {'has grown' if found.before else 'is new'}"
    if found.before and found.before.detail != dtype:
        what = f"{kind} went from {found.before.detail} to {dtype}"
    return what + found.location


def _described(comm: CommMetrics) -> str:
    calls: dict[str, float] = collections.defaultdict(float)
    for site in comm.calls_by_site:
        calls[f"{site.operator} in {site.detail}"] += site.amount
    if not calls:
        return "no collective"
    kinds = ", ".join(f"{kind} ×{count:g}" for kind, count in calls.items())
    return f"{kinds}, with {format_size(comm.bytes)}"
