"""Why a case fails its test, and what to type next."""

import shlex
from collections.abc import Iterator, Sequence

from ..records.baseline import software_difference
from ..records.finding import NOT_MEASURED
from ..records.result import Result
from ..units import format_seconds
from .leading import counts_line
from .where import ranking

_SITES_SHOWN = 3
_PREDICATES = {
    "regressed": "regressed",
    "error": "failed",
    "inconclusive": "is inconclusive",
    "new": "is new",
    "skipped": "didn't run",
}


def command(*arguments: str) -> str:
    return shlex.join(["pytest", *arguments])


def recording(result: Result) -> str:
    """What an update did with the case, if anything."""
    if result.not_recorded:
        return f"not recorded: {result.not_recorded}"
    return "recorded" if result.recorded else ""


def full_reason(result: Result) -> str:
    return "; ".join(filter(None, [result.reason, recording(result)]))


def explain(result: Result, arguments: Sequence[str] = ()) -> str:
    lines = [f"{_subject(result)} {_PREDICATES[result.verdict]}: {result.reason}"]
    names = ",".join(f"no-{finding.check}" for finding in result.failures)
    if names:
        accept = (
            "Accept it with --devperf-update, or turn" if result.recordable else "To allow it, turn"
        )
        lines[0] += f". {accept} the check off with --devperf-checks={names}"
    lines += [f"  {line}".rstrip() for line in (*ranking(result), *_figures(result), *result.notes)]
    return "\n".join([*lines, *_cures(result, arguments)])


def _subject(result: Result) -> str:
    if not result.was_reached:
        return result.origin.key
    return f"{result.operator} ({result.origin.name})" if result.origin.name else result.operator


def _cures(result: Result, arguments: Sequence[str]) -> Iterator[str]:
    def again(option: str) -> str:
        return command(option, *arguments, *result.origin.selector)

    if result.verdict == "skipped" and result.reason == NOT_MEASURED:
        yield f"If that is meant, drop its baseline: {again('--devperf-prune')}"
    elif result.verdict == "skipped":
        yield "It ran before, so it must run now. If that is meant, add --devperf-allow=skipped"
    elif result.verdict == "inconclusive" and result.other_side:
        yield "Run it on a calmer machine, or with a wider --devperf-tolerance"
    elif result.verdict == "inconclusive" and result.recordable:
        yield f"A paired run needs no stored baseline: {again('--devperf-against=main')}"
    elif result.verdict == "new" and result.recordable:
        yield f"To record it: {again('--devperf-update-only=new')}"
    elif result.recordable:
        yield f"To accept it: {again('--devperf-update')}"


def _costliest_sites(result: Result) -> list[str]:
    counts = result.counts
    if not counts:
        return []
    lines = [counts_line(result)]
    for site in counts.sites[:_SITES_SHOWN]:
        where = " in ".join(filter(None, [site.line, site.module]))
        lines.append(
            f"{format_seconds(site.cost_us / 1e6):>10}  {site.operator or 'Python'}  {where}"
        )
    return lines


def _figures(result: Result) -> list[str]:
    if not (result.timed and result.limit):
        return _costliest_sites(result)
    work = result.work
    limit = result.limit
    baseline = result.baseline
    columns = {"now": result.timed.seconds}
    before = result.baseline_seconds
    if before:
        columns = {"base" if result.other_side else "baseline": before, **columns}
    times = columns.values()
    rows = {"": list(columns)}
    description = result.timed.description
    shows_bytes = work.total_bytes and not (description.whole_step or description.only_views)
    rate = result.compute_limit
    if rate and work.flops:
        rows["compute"] = [f"{work.flops / t / rate.tflops / 1e10:.4g}%" for t in times]
    for unit, count in description.units.items():
        rows[f"{unit}/s"] = [f"{count / t:.5g}" for t in times]
    if shows_bytes:
        rows["utilization"] = [f"{work.utilization(t, limit.gbps):.4g}%" for t in times]
        rows["bandwidth"] = [f"{work.gbps(t):.4g} GB/s" for t in times]
    rows["latency"] = [format_seconds(t) for t in times]
    mean = result.timed.mean_seconds
    if mean != result.timed.seconds:
        rows["mean"] = ["-", format_seconds(mean)] if before else [format_seconds(mean)]
    lines = [f"{label:<12}" + "".join(f"{c:>14}" for c in cells) for label, cells in rows.items()]
    if baseline and before and abs(before / baseline.seconds - 1) > 0.005:
        stored = format_seconds(baseline.seconds)
        lines.append(f"the baseline is stored as {stored}, and scaled to the machine's state now")
    if shows_bytes:
        lines.append(f"limit: {limit.gbps:g} GB/s, {limit.source}")
    if rate:
        lines.append(f"peak: {rate.tflops:g} TFLOP/s in {rate.dtype}, {rate.source}")
    if baseline:
        difference = software_difference(baseline.software, result.timed.description.software)
        lines.append(f"environment: {difference or 'the same'}")
    return lines
