"""Why a case fails its test, and what to type next."""

from collections.abc import Iterator, Sequence

from ..records import asides
from ..records.baseline import software_difference
from ..records.measurement import Measurement
from ..records.peaks import PeakBandwidth
from ..records.result import Result
from ..units import MOST_BLAMED, format_count, format_seconds
from .advice import NextStep, accepting, command
from .extra_time import ranking
from .leading import counts_line, prediction_line
from .lines import fitted, lines_of
from .news import fate

_VITAL = "time", "work"  # a test without them is hardly gated
_PREDICATES = {
    "regressed": "regressed",
    "error": "failed",
    "inconclusive": "is inconclusive",
    "new": "is new",
    "skipped": "didn't run",
}


def full_reason(result: Result) -> str:
    return "; ".join(filter(None, [result.reason, fate(result)]))


def explain(result: Result, arguments: Sequence[str] | None = ()) -> str:
    """Without the `arguments` that a command must repeat, it leaves commands to the summary."""
    cause, *rest = lines_of(result.reason)
    lines = list(fitted(f"{_subject(result)} {_PREDICATES[result.verdict]}: {cause}"))
    notes = (note for note in result.notes if note not in asides.ALL)
    for text in (*rest, *ranking(result), *_figures(result), *notes):
        lines += fitted(text, indent=2)
    for step in (*_for_a_surer_verdict(result), *_cures(result, arguments), *_turning_off(result)):
        lines += step.lines()
    return "\n".join(lines)


def _subject(result: Result) -> str:
    if not result.was_reached:
        return result.origin.key
    return f"{result.operator} ({result.origin.name})" if result.origin.name else result.operator


def _cures(result: Result, arguments: Sequence[str] | None) -> Iterator[NextStep]:
    def again(aim: str, option: str) -> NextStep:
        if arguments is None:
            return NextStep(f"{aim}, run it again with {option}")
        return NextStep(aim, (command(option, *arguments, *result.origin.selector),))

    if result.findings[0].kind == "left out":
        yield again("If that is meant, drop its baseline", "--devperf-prune")
    elif result.verdict == "skipped":
        yield NextStep(
            "It ran before, so it must run now. If that is meant, add --devperf-allow=skipped"
        )
    elif result.verdict == "inconclusive" and result.took_turns:
        yield NextStep("Run it on a calmer machine, or with a wider --devperf-tolerance")
    elif result.verdict == "inconclusive" and result.recordable:
        yield again("A paired run needs no stored baseline", "--devperf-against=main")
    elif result.verdict == "new" and result.recordable:
        yield again("To record it", "--devperf-update-only=new")
    elif result.recordable:
        yield again("To accept it", "--devperf-update")
    elif result.other_side and result.needed_factor:
        yield accepting([result])


def _for_a_surer_verdict(result: Result) -> Iterator[NextStep]:
    verdicts = (each.verdict for each in result.findings if each.check == "time")
    if result.confirmation and result.confirmation.cure and result.verdict in verdicts:
        yield NextStep(f"For a surer verdict, {result.confirmation.cure}")


def _turning_off(result: Result) -> Iterator[NextStep]:
    names = ",".join(f"no-{each.check}" for each in result.failures if each.check not in _VITAL)
    if names and result.needed_factor:
        marker = f'@pytest.mark.devperf(checks="{names}")'
        yield NextStep("If a check doesn't suit this test", (marker,))


def _costliest_sites(result: Result) -> list[str]:
    counts = result.counts
    if not counts:
        return []
    lines = list(filter(None, [prediction_line(result), counts_line(result)]))
    costliest = [(s.cost_us, s.operator or "Python", s.line, s.module) for s in counts.sites]
    for work in result.measurement.metrics(lambda each: each.work) if result.measurement else ():
        if work.predicted:
            costliest = [(s.amount, s.operator, s.line, s.module) for s in work.predicted.sites]
    for us, operator, line, module in costliest[:MOST_BLAMED]:
        where = " in ".join(filter(None, [line, module]))
        lines.append(f"{format_seconds(us / 1e6):>10}  {operator}  {where}")
    return lines


def _figures(result: Result) -> list[str]:
    timed = result.timed
    limit = result.limit
    if not (timed and limit):
        return _costliest_sites(result)
    rows = _table(result, timed, limit)
    lines = [f"{label:<12}" + "".join(f"{c:>14}" for c in cells) for label, cells in rows.items()]
    return [*lines, *_footnotes(result, timed, limit)]


def _table(result: Result, timed: Measurement, limit: PeakBandwidth) -> dict[str, list[str]]:
    """Each row's cells, by its label."""
    work = result.work
    columns = {"now": timed.seconds}
    before = result.baseline_seconds
    if before:
        columns = {"base" if result.other_side else "baseline": before, **columns}
    times = columns.values()
    rows = {"": list(columns)}
    rate = result.compute_limit
    if rate and work.flops:
        flops = [result.baseline_flops or 0, work.flops] if before else [work.flops]
        if len(set(flops)) > 1:
            rows["FLOPs"] = list(map(format_count, flops))
        rates = (count / seconds / 1e12 for count, seconds in zip(flops, times, strict=True))
        rows["compute"] = [f"{100 * each / rate.tflops:.4g}%" for each in rates]
    for unit, count in timed.description.units.items():
        rows[f"{unit}/s"] = [f"{count / t:.5g}" for t in times]
    if _shows_bytes(result, timed):
        rows["utilization"] = [f"{work.utilization(t, limit.gbps):.4g}%" for t in times]
        rows["bandwidth"] = [f"{work.gbps(t):.4g} GB/s" for t in times]
    rows["latency"] = [format_seconds(t) for t in times]
    if timed.mean_seconds != timed.seconds:
        mean = format_seconds(timed.mean_seconds)
        rows["mean"] = ["-", mean] if before else [mean]
    return rows


def _footnotes(result: Result, timed: Measurement, limit: PeakBandwidth) -> Iterator[str]:
    baseline = result.baseline
    before = result.baseline_seconds
    if baseline and before and abs(before / baseline.seconds - 1) > 0.005:
        stored = format_seconds(baseline.seconds)
        yield f"the baseline is stored as {stored}, and scaled to the machine's state now"
    if _shows_bytes(result, timed):
        yield f"utilization is a share of {limit.gbps:g} GB/s, {limit.source}"
    rate = result.compute_limit
    if rate:
        yield f"compute is a share of {rate.tflops:g} TFLOP/s in {rate.dtype}, {rate.source}"
    now = timed.description.software
    difference = software_difference(baseline.software, now) if baseline else ""
    if difference:
        yield f"environment: {difference}"


def _shows_bytes(result: Result, timed: Measurement) -> bool:
    description = timed.description
    return result.work.total_bytes > 0 and not (description.whole_step or description.only_views)
