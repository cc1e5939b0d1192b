"""Evidence from two finished runs, to which no process can be added."""

import collections
import json
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from ..records.baseline import Baseline
from ..records.dtypes import respelt
from ..records.finding import Criteria
from ..records.peaks import PeakBandwidth
from ..records.result import Result
from ..records.row import Work
from ..records.run import Run
from ..records.selection import CHECK_NAMES, Selection, is_named
from ..stats.estimate import Estimate
from ..stats.fitting import fit_baseline, untimed_baseline, with_known_spread
from ..stats.spread import Spread
from ..stats.stored import estimates_of
from ..units import counted
from .checks.selection import selected
from .evidence import Evidence
from .judging import judge, left_out, unreached

_Cases = Mapping[str, Result]
_Given = Mapping[str, Any]  # fields of `Criteria`
_Compare = Callable[[Result, Evidence], Evidence]  # adds the earlier result as the baseline
_NOT_IN_EARLIER = "the earlier run didn't measure it"


def compared_runs(before: Run, after: Run, given: _Given, label: str) -> Run:
    """With the earlier run as the baseline. `given` replaces some of the later run's criteria."""
    guessed = []

    def compare(old: Result, new: Evidence) -> Evidence:
        assert old.measurement
        baseline = _baseline(old)
        if baseline.is_timed:
            baseline = with_known_spread(baseline, old.baseline)
        mismatch = baseline.mismatch(new.measurement.description)
        if mismatch:
            return replace(new, absence=mismatch)
        if old.measurement.drift:
            return replace(new, absence="its repeats did other work in the earlier run")
        [estimate] = estimates_of([(baseline, new.measurement)])
        has_spread = baseline.processes > 1 or (old.baseline and old.baseline.processes > 1)
        if estimate and not has_spread:
            guessed.append(old.id)
        return replace(new, baseline=baseline, estimate=estimate)

    old = _by_key(before)
    new = _by_key(after)
    run = _compared(old, _with_skipped(old, new), after, given, compare)
    note = (
        f"There is no noise estimate in {label} for {counted(len(guessed), 'case')}, which one "
        "process measured, so the noise is a guess. The record of an update has a real one."
    )
    return replace(run, notes=(note,) if guessed else ())


def with_checks(run: Run, selection: Selection) -> Run:
    """The run with this selection on top of each case's own."""

    def reselected(result: Result) -> Result:
        criteria = result.criteria or Criteria()
        own = criteria.checks or ()
        own += tuple(f"no-{name}" for name in CHECK_NAMES if own and name not in own)
        on_accelerator = result.origin.device != "cpu"
        on_target = bool(criteria.target)
        checks = selected(own, selection, on_accelerator=on_accelerator, on_target=on_target)
        strict = criteria.fails_on_syncs or is_named("syncs", selection)
        return replace(result, criteria=replace(criteria, checks=checks, fails_on_syncs=strict))

    return replace(run, results=tuple(map(reselected, run.results)))


def compared_rows(before: Run, after: Run, given: _Given) -> Run:
    """Latency against latency, for rows with the same operator, dtype, shapes and group."""

    def compare(old: Result, new: Evidence) -> Evidence:
        if not (old.timed and new.measurement.is_timed):
            return new
        seconds = old.timed.seconds
        software = new.measurement.description.software
        baseline = replace(_baseline(old), latency_us=seconds * 1e6, software=software)
        slowdown = math.log(new.measurement.seconds / seconds)
        estimate = Estimate((slowdown,), Spread(0, 1), baseline_processes=1)  # rows have no noise
        return replace(new, baseline=baseline, estimate=estimate)

    run = _compared(_by_row(before), _by_row(after), after, given, compare)
    devices = [str(side.environment.get("device")) for side in (before, after)]
    notes = [f"The devices differ: {' and '.join(devices)}."] if len(set(devices)) > 1 else []
    return replace(run, notes=tuple(notes))


def _compared(before: _Cases, after: _Cases, run: Run, given: _Given, compare: _Compare) -> Run:
    results = []
    for key, result in after.items():
        old = before[key] if key in before and before[key].measurement else None
        if result.measurement:
            criteria = replace(result.criteria or Criteria(), **given)
            criteria = replace(criteria, accepted_factor=None)  # it was for another base
            evidence = Evidence(result.measurement, result.limit, criteria, len(after))
            evidence = replace(evidence, absence=_NOT_IN_EARLIER, can_confirm=False)
            if old:
                evidence = compare(old, evidence)
            result = judge(replace(result, recordable=False), evidence)
        elif result.verdict == "skipped":
            result = replace(result, ran_before=old is not None)
        results.append(result)
    gone = tuple(r.id for key, r in before.items() if key not in after and r.was_reached)
    return replace(run, results=tuple(results), gone=gone, pruned=False, updated=False)


def _with_skipped(before: _Cases, after: _Cases) -> _Cases:
    """The later cases, and the earlier ones that the same test no longer gets to."""
    cases = dict(after)
    by_test = {result.origin.test: result for result in after.values()}
    for key, old in before.items():
        sibling = by_test.get(old.origin.test)
        if sibling and key not in cases and old.measurement:
            finding = sibling.findings[0] if sibling.verdict == "skipped" else left_out()
            cases[key] = unreached(old.id, old.origin, finding, ran_before=True)
    return cases


def _baseline(result: Result) -> Baseline:
    assert result.measurement
    if not result.timed:
        return untimed_baseline(result.measurement)
    return fit_baseline(result.measurement, result.limit or PeakBandwidth(1, "unknown"))


def _by_key(run: Run) -> dict[str, Result]:
    return _numbered((f"{r.origin.device_class} {r.origin.key}", r) for r in run.results)


def _by_row(run: Run) -> dict[str, Result]:
    def name(work: Work) -> str:
        group = f" group={work.group}" if work.group > 1 else ""
        return f"{work.operator.lower()} {respelt(work.dtype)} {json.dumps(work.shapes)}{group}"

    named = _numbered((name(result.work), result) for result in run.results)
    return {key: replace(result, id=result.id or key) for key, result in named.items()}


def _numbered(named: Iterable[tuple[str, Result]]) -> dict[str, Result]:
    """Number the cases that share a name, as on two devices, so that they pair up in order."""
    results = {}
    seen: collections.Counter[str] = collections.Counter()
    for name, result in named:
        seen[name] += 1
        key = f"{name} #{seen[name]}" if seen[name] > 1 else name
        results[key] = result
    return results
