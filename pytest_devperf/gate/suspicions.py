"""Notes on what passes, and yet looks wrong."""

from collections.abc import Iterator

from ..records import asides
from ..records.result import Result

_MOST_BY_CHEAP_WRITES = 300  # percent; a higher utilization needs another explanation


def suspicions(result: Result) -> Iterator[str]:
    for finding in result.findings:
        has_grown = finding.figures.get("syncs", 0) > finding.figures.get("baseline_syncs", 0)
        if has_grown and finding.verdict == "pass":
            yield f"warning: on a GPU this would fail, as {finding.reason.removeprefix('syncs: ')}"
    if not (result.timed and result.limit):
        return
    description = result.timed.description
    utilization = result.utilizations()[0] or 0
    if description.only_views:
        yield asides.ONLY_VIEWS
    elif utilization > 100 and description.signature.cache == "cold":
        cause = f"It moves fewer bytes than were counted, or {result.limit.gbps:g} GB/s is too low"
        reading = utilization * result.work.read_bytes / result.work.total_bytes
        if reading <= 100 and utilization <= _MOST_BY_CHEAP_WRITES:
            yield asides.CHEAP_WRITES
        else:
            yield f"suspicious: utilization is over 100% with a cold cache. {cause}"
