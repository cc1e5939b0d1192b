"""The summary at the end of a run: the worst first, and the next command to type."""

import collections
from collections.abc import Iterator

from ..records.baseline import software_difference
from ..records.finding import NO_BASELINE
from ..records.result import Result
from ..records.run import Run
from ..units import counted, format_seconds, format_size
from .explanation import command, recording
from .leading import counts_line, further_figures, leading

Line = tuple[str, str]  # its text, and a colour or nothing

COLUMNS = "bound", "now", "baseline", "change", "latency", "peak memory"
_MOST_ROWS = 20
_MOST_LISTED = 5
_LONGEST_REASON = 400
_MOST_SKIP_REASONS = 5  # each case over a budget has its own, which states its size
_URGENT = ("warning", "suspicious")
_AIMS = {"regressed": "accept the drops", "improved": "keep the gains"}
_AIMS |= {"new": "record the new cases"}
_COLOURS = {"error": "red", "regressed": "red", "inconclusive": "yellow", "improved": "green"}


def summary(run: Run, everything: bool = False) -> Iterator[Line]:
    ranked = [result for result in run.worst_first() if everything or not _is_quiet(result)]
    shown = ranked if everything else ranked[:_MOST_ROWS]
    if shown:
        yield _row("verdict", *COLUMNS, "case"), "bold"
    for result in shown:
        colour = "yellow" if is_accepted_drop(result) else _COLOURS.get(result.verdict, "")
        if result.lacks_a_verdict:
            colour = "red"
        yield _row(result.verdict, *cells(result), result.id), colour
        if reason_is_news(result):
            first_line = result.reason.partition("\n")[0]
            yield f"{'':14}{first_line:.{_LONGEST_REASON}}", ""
        if result.not_recorded or is_accepted_drop(result):
            yield f"{'':14}{recording(result)}", "red" if result.not_recorded else ""
        yield from ((f"{'':14}{text}", "") for text in _details(result, everything))
    if len(shown) < len(ranked):
        yield f"... and {len(ranked) - len(shown):,} more; -v lists them all", ""
    yield tally(run), "bold"
    yield from ((text, "yellow") for text in remarks(run, everything))
    yield from ((text, "") for text in next_steps(run))


def _is_quiet(result: Result) -> bool:
    return result.verdict == "skipped" and not result.lacks_a_verdict


def cells(result: Result) -> tuple[str, ...]:
    """One for each of `COLUMNS`."""
    change = "-" if result.change_pct is None else f"{result.change_pct:+.1f}%"
    latency = format_seconds(result.timed.seconds) if result.timed else "-"
    peak = "-" if result.peak_memory_bytes is None else format_size(result.peak_memory_bytes)
    return *leading(result), change, latency, peak


def _row(verdict: str, bound: str, *rest: str) -> str:
    figures = (f"{cell:>{width}}" for cell, width in zip(rest, (9, 9, 7, 9, 11, 0), strict=True))
    return "  ".join([f"{verdict:<12}", f"{bound:<8}", *figures])


def _details(result: Result, everything: bool) -> Iterator[str]:
    details = result.measurement.details if result.measurement else {}
    figures = "; ".join(further_figures(result))
    if figures:
        yield figures
    if everything and result.counts:
        yield counts_line(result)
    rare = rare_costs(result)
    if rare and "mean" not in (f.check for f in result.failures):
        yield rare
    pipeline = details.get("pipeline")
    if pipeline:
        serial = format_seconds(pipeline["serial_seconds"])
        yield f"overlap saves {pipeline['overlap_pct']:.0f}% of {serial} in series"
    tuning = details.get("tuning")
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
    settled = [seen.figures.get("settled", 1) for seen in measurement.observations("mean")]
    if settled and 1 not in settled:
        later = format_seconds(measurement.seconds * min(settled))
        return f"later calls take another path, and {later}; call it beforehand to time that path"
    if measurement.mean_seconds == measurement.seconds:
        return ""
    causes = (seen.remarks.get("ratio") for seen in measurement.observations("mean"))
    cause = next(filter(None, causes), "some calls take longer")
    return f"the mean is {format_seconds(measurement.mean_seconds)}, since {cause}"


def _blind_spots(result: Result) -> Iterator[str]:
    """What a selected check could not see."""
    measurement = result.measurement
    if not measurement:
        return
    reach = next((seen.remarks.get("reach") for seen in measurement.observations("mean")), "")
    if reach:
        yield f"the mean may miss a rare cost: {reach}"
    yield from (
        f"{name} couldn't be measured: {why}" for name, why in measurement.obstacles.items()
    )
    if result.baseline and not (result.recorded or result.other_side):
        judged = {finding.check for finding in result.findings} | {*(result.baseline.checks or ())}
        lacking = [name for name in measurement.observed_checks if name not in judged]
        if lacking:
            yield f"not judged on {', '.join(lacking)}, whose figures --devperf-update adds"


def is_accepted_drop(result: Result) -> bool:
    return result.verdict == "regressed" and result.recorded


def reason_is_news(result: Result) -> bool:
    if result.verdict == "new":
        return result.reason != NO_BASELINE and not (
            result.recorded and result.reason.startswith(NO_BASELINE)
        )
    gain = (result.change_pct or 0) > (result.tolerance_pct or 0)
    return result.verdict != "pass" or result.recorded or gain


def headline(run: Run) -> str:
    counts = run.counts()
    accepted = sum(map(is_accepted_drop, run.results))
    news = [
        (counts.get("regressed", 0) - accepted, "case", " regressed"),
        (counts.get("error", 0), "error", ""),
        (sum(result.lacks_a_verdict for result in run.results), "case", " not judged"),
        (accepted, "drop", " accepted"),
        (sum(bool(result.not_recorded) for result in run.results), "case", " not recorded"),
    ]
    text = ", ".join(counted(count, noun) + fate for count, noun, fate in news if count)
    no_news = "no regression" if counts.keys() & {"pass", "improved"} else "nothing was judged"
    return (text or no_news) + (" (interrupted)" if run.interrupted else "")


def setting(run: Run) -> str:
    """Where it ran, and against what."""
    environment = run.environment
    parts = [f"On {environment.get('device', 'an unknown device')}"]
    if "torch" in environment:
        parts.append(f"torch {environment['torch']}")
    against = environment.get("against")
    if isinstance(against, dict):
        sides = filter(None, map(against.get, ("revision", "python", "file")))
        parts.append(f"against {' in '.join(map(str, sides))}")
    return ", ".join(parts) + "."


def tally(run: Run) -> str:
    counts = ", ".join(f"{count:,} {verdict}" for verdict, count in run.counts().items())
    return f"{counted(len(run.results), 'case')}: {counts}" if counts else "No case was measured."


def remarks(run: Run, everything: bool = False) -> Iterator[str]:
    """Notes, skips and gone cases. Cases with the same remark share a line."""
    cases = collections.defaultdict(list)
    skip_reasons = dict.fromkeys(result.reason for result in run.results if _is_quiet(result))
    shown_reasons = set(list(skip_reasons)[: None if everything else _MOST_SKIP_REASONS])
    for result in run.results:
        for note in (*result.notes, *_blind_spots(result)):
            cases[note].append(result.id)
        if _is_quiet(result) and result.reason in shown_reasons:
            cases[f"skipped: {result.reason}"].append(result.id)
        elif _is_quiet(result):
            cases["skipped for further reasons, which -v lists"].append(result.id)
        if result.baseline and result.measurement:
            now = result.measurement.description.software
            change = software_difference(result.baseline.software, now)
            if change and result.criteria and result.criteria.target:
                change += ". Counts may differ for that, unlike in a run with --devperf-against"
            if change:
                cases[f"the environment differs from the baseline's: {change}"].append(result.id)
    ordered = sorted(cases.items(), key=lambda item: not item[0].startswith(_URGENT))
    shown = ordered if everything else ordered[: 2 * _MOST_LISTED]
    for note, ids in shown:
        yield f"{note} [{ids[0]}" + (f" and {len(ids) - 1:,} more]" if len(ids) > 1 else "]")
    if len(shown) < len(ordered):
        yield f"... and {counted(len(ordered) - len(shown), 'other remark')}; -v lists them all"
    if run.gone:
        what = "Pruned" if run.pruned else "Gone"
        yield f"{what}: {counted(len(run.gone), 'case')} that no test measures any more"
        yield from (f"  {key}" for key in run.gone[: None if everything else _MOST_LISTED])
    yield from run.notes
    if any(result.excuse == "first look" for result in run.results):
        yield "This was a first look: no case has a baseline yet, so nothing was gated."


def next_steps(run: Run) -> Iterator[str]:
    yield from _recording_steps(run)
    failing = (result for result in run.results if not result.recorded)
    failed = {finding.check for result in failing for finding in result.failures} - {"time"}
    if failed:
        names = ",".join(f"no-{name}" for name in sorted(failed))
        yield f'To turn a check off for one test: @pytest.mark.devperf(checks="{names}")'


def _recording_steps(run: Run) -> Iterator[str]:
    if "against" in run.environment:
        return
    recorded = sum(result.recorded for result in run.results)
    if recorded:
        yield f"Recorded {counted(recorded, 'baseline')}. Commit the baselines folder."
    elif run.updated:
        yield "No baseline needed a change."
    waiting = [r for r in run.results if r.recordable and not (r.recorded or run.updated)]
    for verdict, aim in _AIMS.items():
        chosen = [result for result in waiting if result.verdict == verdict]
        if chosen:
            flag = (
                "--devperf-update" if verdict == "regressed" else f"--devperf-update-only={verdict}"
            )
            yield f"To {aim}: " + command(flag, *run.arguments, *_selection(chosen, run))
    if run.gone and not run.pruned:
        prune = command("--devperf-prune", *run.arguments, *run.selection)
        yield f"To drop their baselines: {prune}"


def _selection(results: list[Result], run: Run) -> list[str]:
    """The tests themselves if they are few, or else all that this run selected."""
    selectors = list(dict.fromkeys(result.origin.selector for result in results))
    combinable = len(selectors) == 1 or all(len(selector) == 1 for selector in selectors)
    if len(selectors) <= 3 and combinable:
        return [argument for selector in selectors for argument in selector]
    return list(run.selection)
