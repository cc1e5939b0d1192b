"""From counted calls to the metrics that the checks judge."""

import collections
import math
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ..records.counts import Counts
from ..records.memory import MemoryUse
from ..records.metrics import (
    STORED_SITES,
    CommMetrics,
    MemoryMetrics,
    Occurrence,
    SiteAmount,
    SyncMetrics,
    WorkMetrics,
)
from ..records.row import BUS_FACTORS
from ..records.source import Line
from ..records.trace import Collective, Launch, Trace, Wait
from ..units import shortened, significant
from .repeats import CountedCall


def work_metrics(counts: Counts, draws: Sequence[CountedCall] = ()) -> WorkMetrics:
    """With `draws`, the cost is their mean."""
    sites = _merged(
        SiteAmount(s.line_id, s.operator or "Python", s.module, s.shape, s.cost_us, s.line)
        for s in counts.sites
    )
    rounded = (replace(site, amount=significant(site.amount, 3)) for site in sites[:STORED_SITES])
    metrics = WorkMetrics(
        cost_us=counts.cost_us,
        operators=counts.operators,
        views=counts.views,
        bytes=counts.bytes,
        flops=counts.flops,
        comparisons=counts.comparisons,
        python_calls=counts.python_calls,
        flops_by_dtype=counts.flops_by_dtype,
        sites=tuple(rounded),
    )
    if not draws:
        return metrics
    mean, error = _mean_and_error([each.counts.cost_us for each in draws])
    return replace(metrics, cost_us=round(mean, 2), error=round(error, 2))


def judged_work(call: CountedCall, draws: Sequence[CountedCall] = ()) -> WorkMetrics:
    """On a target. With `draws`, the predicted time is their mean too."""
    launches = list(call.priced_trace.of_kind(Launch))
    predicted = call.forecast.metrics if call.forecast else None
    if predicted and draws:
        mean, error = _mean_and_error([each.judged_us for each in draws])
        predicted = replace(predicted, time_us=round(mean, 2), error=round(error, 2))
    return replace(
        work_metrics(call.counts, draws),
        unpriced=_occurrences(each for each in launches if not each.is_priced),
        uncertain=_occurrences(each for each in launches if each.is_uncertain),
        predicted=predicted,
    )


def _occurrences(launches: Iterable[Launch]) -> tuple[Occurrence, ...]:
    """How often each runs with the same shapes, which is all that tells of its work."""
    lines = collections.defaultdict(list)
    for launch in launches:
        shapes = " ".join(f"{each.dtype}{list(each.shape)}" for each in launch.operands)
        lines[launch.operator, shortened(shapes)].append(launch.site.line)
    return tuple(
        Occurrence(operator, shapes, len(own), f"{operator} at {own[0]}")
        for (operator, shapes), own in sorted(lines.items())
    )


def with_holdings(
    metrics: MemoryMetrics, use: MemoryUse | None, draws: Sequence[CountedCall]
) -> MemoryMetrics:
    """With what is live at the peak. With `draws`, the peak is their mean."""
    sites = _merged(
        SiteAmount(h.line_id, h.operator, h.module, f"{h.dtype} {h.shape}".strip(), h.bytes, h.line)
        for h in (use.holdings if use else ())
    )
    metrics = replace(metrics, sites=sites)
    if not draws:
        return metrics
    mean, error = _mean_and_error([each.memory.peak_bytes for each in draws])
    return replace(metrics, peak_bytes=round(mean), peak_error=round(error))


def comm_metrics(trace: Trace) -> CommMetrics:
    made = list(trace.of_kind(Collective))
    sizes = [
        SiteAmount(each.site.line.id, each.kind, "", each.dtype, each.bytes, str(each.site.line))
        for each in made
    ]
    return CommMetrics(
        calls=len(made),
        bytes=sum(each.bytes for each in made),
        link_bytes=round(sum(map(_on_the_links, made))),
        calls_by_site=_merged(replace(site, amount=1) for site in sizes),
        bytes_by_site=_merged(sizes),
    )


def _on_the_links(collective: Collective) -> float:
    size = len(collective.ranks)
    return collective.bytes * BUS_FACTORS[collective.kind](size) if size else 0


def waits_in(trace: Trace) -> list[tuple[str, Line]]:
    return [(wait.operator, wait.site.line) for wait in trace.of_kind(Wait)]


def sync_metrics(waits: Sequence[tuple[str, Line]]) -> SyncMetrics:
    """Each wait is an operator with its line."""
    lines = collections.defaultdict(list)
    for operator, line in waits:
        lines[operator, line.text].append(str(line))
    sites = []
    for (operator, text), own in lines.items():
        description = f"{operator} at {' and '.join(dict.fromkeys(own))}"
        sites.append(Occurrence(operator, text, len(own), description))
    return SyncMetrics(len(waits), tuple(sites))


def _merged(sites: Iterable[SiteAmount]) -> tuple[SiteAmount, ...]:
    """Lines with the same text count as one, since a baseline can't tell them apart."""
    merged: dict[tuple[str, ...], SiteAmount] = {}
    for site in sites:
        key = site.line_id, site.operator, site.module, site.detail
        known = merged.get(key)
        merged[key] = replace(known, amount=known.amount + site.amount) if known else site
    return tuple(merged.values())


def _mean_and_error(values: Sequence[float]) -> tuple[float, float]:
    return statistics.fmean(values), statistics.stdev(values) / math.sqrt(len(values))
