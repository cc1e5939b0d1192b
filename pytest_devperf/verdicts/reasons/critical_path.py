"""Explaining a longer predicted time, by what has grown on the chain of work that decides it."""

from ...records.metrics import PredictedMetrics, SiteAmount, WorkMetrics
from ...records.row import BUS_FACTORS
from ...units import format_seconds
from ..evidence import Evidence
from . import count_changes
from .call_sites import Growth, grown_most, new_occurrences

_HOST = "the host"
_PAUSES = "gc.collect", "empty_cache"
_COLLECTIVES = {
    "allreduce": "all-reduce",
    "allgather": "all-gather",
    "reducescatter": "reduce-scatter",
    "alltoall": "all-to-all",
    "p2p": "sending",
}
_EXPLAINING = 0.5  # of the added time; a cause that has less is not the main one


def growth_explained(
    effect: str, evidence: Evidence, before: WorkMetrics, now: WorkMetrics
) -> list[str]:
    """The effect with its cause, and then its place."""
    old = before.predicted
    new = now.predicted
    assert old
    assert new
    added = new.time_us - old.time_us
    if new.exposed_comm_us - old.exposed_comm_us > _EXPLAINING * added:
        cause, place = _on_links(old, new)
    elif new.idle_us - old.idle_us > _EXPLAINING * added:
        cause, place = _on_the_host(evidence, before, now)
    else:
        cause, place = _in_kernels(evidence, before, now)
    return [f"{effect}: {cause}" if cause else effect, place]


def _shown(us: float) -> str:
    return format_seconds(us / 1e6)


def _is_on_links(site: SiteAmount) -> bool:
    return site.operator in BUS_FACTORS or site.operator.startswith("a copy")


def _is_on_the_host(site: SiteAmount) -> bool:
    return site.operator == _HOST or site.operator in _PAUSES


def _on_links(old: PredictedMetrics, new: PredictedMetrics) -> tuple[str, str]:
    exposed = new.exposed_comm_us - old.exposed_comm_us
    found = grown_most(old.sites, list(filter(_is_on_links, new.sites)), growth=0)
    if not found:
        return f"{_shown(exposed)} more of its collectives and copies are exposed", ""
    site = found.now
    name = _COLLECTIVES.get(site.operator, site.operator)
    since = f", since {site.remark}" if site.remark else ""
    if new.comm_us - old.comm_us < _EXPLAINING * exposed:
        return (
            f"{_shown(exposed)} of {name} is no longer hidden{since}",
            f"it starts{found.location}",
        )
    cause = f"{name} takes {_taken(found)}"
    if site.operator not in BUS_FACTORS:
        return cause + since, f"it is made{found.location}"
    was = f" (was {found.before.detail})" if found.before else ""
    is_wider = not found.before or found.before.detail != site.detail
    return cause + (f", among {site.detail}{was}" if is_wider else ""), f"it starts{found.location}"


def _taken(found: Growth) -> str:
    before = f", from {_shown(found.amount_before)}" if found.before else ""
    return _shown(found.now.amount) + before


def _on_the_host(evidence: Evidence, before: WorkMetrics, now: WorkMetrics) -> tuple[str, str]:
    old = before.predicted
    new = now.predicted
    assert old
    assert new
    idle = new.idle_us - old.idle_us
    lead = f"the GPU waits {_shown(idle)} longer for the host"
    found = grown_most(old.sites, list(filter(_is_on_the_host, new.sites)), idle)
    if found and found.now.operator in _PAUSES:
        return lead, f"{found.now.operator} takes {_taken(found)}{found.location}"
    syncs = evidence.before_and_now(lambda each: each.syncs)
    waits = new_occurrences(syncs[0].sites, syncs[1][0].sites) if syncs else ""
    if waits:
        return f"{lead}, which can't run ahead of a new wait", f"it waits in {waits}"
    if old.is_graphed and not new.is_graphed:
        return f"{lead}, since no CUDA graph launches its kernels any more", ""
    cause = count_changes.cause(before, now, evidence.measurement.description.counts)
    place = count_changes.call_site(before, now) or (found and f"most is added{found.location}")
    return f"{lead}, with {cause}" if cause else lead, place or ""


def _in_kernels(evidence: Evidence, before: WorkMetrics, now: WorkMetrics) -> tuple[str, str]:
    old = before.predicted
    new = now.predicted
    assert old
    assert new
    added = new.time_us - old.time_us
    kernels = [site for site in new.sites if not (_is_on_links(site) or _is_on_the_host(site))]
    found = grown_most(old.sites, kernels, added)
    place = f"{found.now.operator} takes {_taken(found)}{found.location}" if found else ""
    cliff = found.now.remark if found else ""
    counted = now.cost_us / max(before.cost_us, 1) - 1
    if counted < _EXPLAINING * added / max(old.time_us, 1) and found:
        return cliff or f"{found.now.operator} is {'slower' if found.before else 'new'}", place
    cause = count_changes.cause(before, now, evidence.measurement.description.counts)
    return cause or cliff, count_changes.call_site(before, now) or place
