"""What there is to say of one case, beside its metrics."""

from collections.abc import Iterator

from ..records.finding import NO_BASELINE
from ..records.result import Result
from ..units import MOST_BLAMED, format_seconds, format_size, listed
from .leading import counts_line, further_metrics, prediction_line
from .lines import lines_of

_WITH_A_LINE = "syncs", "comm"  # the second part of their reason names it
_NOTABLE_SHARE = 0.01  # of a GPU's memory; a kernel's few tensors are no news


def is_quiet(result: Result) -> bool:
    return result.verdict == "skipped" and not result.lacks_a_verdict


def is_accepted_drop(result: Result) -> bool:
    return result.verdict == "regressed" and (result.recorded or result.accepted)


def fate(result: Result) -> str:
    """What an update or a trailer has made of the case, if anything."""
    if result.not_recorded:
        return f"not recorded: {result.not_recorded}"
    if result.accepted and result.criteria:
        return f"accepted, up to {result.criteria.accepted_factor:g}×"
    return "recorded" if result.recorded else ""


def reason_lines(result: Result) -> list[str]:
    """None if the metrics say it all."""
    if result.verdict == "new":
        return [] if result.reason == NO_BASELINE else lines_of(result.reason)
    is_a_gain = (result.change_pct or 0) > (result.tolerance_pct or 0)
    if result.verdict != "pass" or result.recorded or is_a_gain:
        return lines_of(result.reason)
    news = (finding for finding in result.findings if finding.kind == "news")
    return [
        line for f in news for line in lines_of(f.reason)[: 2 if f.check in _WITH_A_LINE else 1]
    ]


def details(result: Result, everything: bool) -> Iterator[str]:
    extra = result.measurement.details if result.measurement else {}
    figures = "; ".join(further_metrics(result))
    if figures:
        yield figures
    if everything and result.counts:
        yield from filter(None, [prediction_line(result), counts_line(result)])
    yield from memory_lines(result, everything)
    rare = rare_costs(result)
    if rare and "mean" not in (f.check for f in result.failures):
        yield rare
    pipeline = extra.get("pipeline")
    if pipeline:
        serial = format_seconds(pipeline["serial_seconds"])
        yield f"overlap saves {pipeline['overlap_pct']:.0f}% of {serial} in series"
    tuning = extra.get("tuning")
    if tuning:
        yield f"{tuning['winner']} wins among {len(tuning['candidates'])}"
        for name, candidate in tuning["candidates"].items():
            if name != tuning["winner"] and (everything or candidate["status"] == "failed"):
                yield f"  {name} ({candidate['status']}): {candidate['reason']}"


def rare_costs(result: Result) -> str:
    """Why the mean differs from the typical call's time, if it does."""
    measurement = result.timed
    if not measurement:
        return ""
    means = measurement.metrics(lambda each: each.mean)
    settled = [mean.settled or 1 for mean in means]
    if settled and 1 not in settled:
        later = format_seconds(measurement.seconds * min(settled))
        return f"later calls take another path, in {later}; call it beforehand to time that path"
    if measurement.mean_seconds == measurement.seconds:
        return ""
    causes = (mean.cause for mean in means)
    cause = next(filter(None, causes), "some calls take longer")
    return f"the mean is {format_seconds(measurement.mean_seconds)}, since {cause}"


def memory_lines(result: Result, everything: bool) -> Iterator[str]:
    """Of a virtual GPU."""
    description = result.measurement.description if result.measurement else None
    use = description.memory if description else None
    if not (description and use and use.capacity_bytes):
        return
    total = description.total_memory_bytes
    share = total / use.capacity_bytes
    if everything or share >= _NOTABLE_SHARE:
        capacity = f"the {result.origin.target}'s {format_size(use.capacity_bytes)}"
        yield f"memory: {format_size(total)}, {share:.0%} of {capacity}"
    if everything and use.by_kind:
        yield f"at the peak: {use.kinds}"
    if everything and use.activations:
        sizes = {name or "the outermost module": size for name, size in use.activations.items()}
        modules = [f"{format_size(size)} in {name}" for name, size in sizes.items()]
        yield f"activations: {listed(modules, MOST_BLAMED)}"
