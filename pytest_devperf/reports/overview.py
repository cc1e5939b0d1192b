"""What every report says of a run as a whole."""

import collections
from collections.abc import Iterator

from ..records import asides
from ..records.baseline import software_difference, version_difference
from ..records.result import Result
from ..records.run import Run
from ..units import MOST_NAMED, counted
from .news import is_accepted_drop, is_quiet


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
    if environment.get("commit"):
        changes = " with changes" if environment.get("dirty") else ""
        parts.append(f"commit {environment['commit']!s:.10}{changes}")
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
    ordered = list(_cases_by_remark(run, everything).items())
    shown = ordered if everything else ordered[: 2 * MOST_NAMED]
    for note, ids in shown:
        more = f" and {len(ids) - 1:,} more" if len(ids) > 1 else ""
        yield f"{note} [{ids[0]}{more}]"
    if len(shown) < len(ordered):
        yield f"... and {counted(len(ordered) - len(shown), 'other remark')}; -v lists them all"
    if run.gone:
        what = "Pruned" if run.pruned else "Gone"
        yield f"{what}: {counted(len(run.gone), 'case')} that no test measures any more"
        yield from (f"  {key}" for key in run.gone[: None if everything else MOST_NAMED])
    yield from run.notes
    if any(result.excuse == "first look" for result in run.results):
        yield "This was a first look: no case has a baseline yet, so nothing was gated."


def _cases_by_remark(run: Run, everything: bool) -> dict[str, list[str]]:
    cases = collections.defaultdict(list)
    skip_reasons = list(dict.fromkeys(result.reason for result in run.results if is_quiet(result)))
    shown_reasons = set(skip_reasons if everything else skip_reasons[:MOST_NAMED])
    for result in run.worst_first():
        for note in (*result.notes, *_unmeasured(result, everything)):
            if everything or note not in asides.ALL:
                cases[note].append(result.id)
        if is_quiet(result) and result.reason in shown_reasons:
            cases[f"skipped: {result.reason}"].append(result.id)
        elif is_quiet(result):
            cases["skipped for further reasons, which -v lists"].append(result.id)
        change = _change_of_software(result)
        if change:
            cases[f"the environment differs from the baseline's: {change}"].append(result.id)
    return cases


def _change_of_software(result: Result) -> str:
    if result.other_side or not (result.baseline and result.measurement):
        return ""
    sides = result.baseline.software, result.measurement.description.software
    if not (result.criteria and result.criteria.target):
        return software_difference(*sides)
    change = version_difference(*sides)
    return (
        change and f"{change}. Counts may differ for that, unlike in a run with --devperf-against"
    )


def _unmeasured(result: Result, everything: bool) -> Iterator[str]:
    """What a selected check could not see."""
    measurement = result.measurement
    if not measurement:
        return
    reach = next((mean.reach for mean in measurement.metrics(lambda each: each.mean)), "")
    if reach and everything:
        yield f"the mean may miss a rare cost: {reach}"
    yield from (
        f"{name} couldn't be measured: {why}" for name, why in measurement.obstacles.items()
    )
    confirmation = result.confirmation
    if confirmation and confirmation.cause and result.verdict == "pass" and not result.recorded:
        yield f"judged by its stored time alone, since {confirmation.cause}; {confirmation.cure}"
    if result.baseline and not (result.recorded or result.other_side):
        judged = {finding.check for finding in result.findings} | {
            *result.baseline.metrics.by_check
        }
        lacking = [name for name in measurement.metrics_to_store.by_check if name not in judged]
        if lacking:
            yield f"not judged on {', '.join(lacking)}, whose metrics --devperf-update adds"
