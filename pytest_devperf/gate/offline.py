"""Judging one finished run against another, when nothing more can be measured."""

import collections
import dataclasses
import json
import math
from collections.abc import Callable, Iterable, Mapping

from ..records.baseline import Baseline
from ..records.dtypes import respelt
from ..records.measurement import PeakBandwidth
from ..records.result import Result, Run, Verdict
from ..records.row import Work
from ..stats.decision import DEFAULT_TOLERANCE, Rule
from ..stats.estimate import change_pct
from ..stats.fitting import fit
from ..stats.stored import estimate_of
from ..units import counted
from .judgement import judged
from .renewal import with_known_spread


def compared_runs(before: Run, after: Run, tolerance: float | None, label: str) -> Run:
    """By the gate's own rule, with the earlier run as the baseline."""
    guessed = []

    def judge(old: Result, new: Result) -> Result:
        assert old.measurement
        assert new.measurement
        signature = new.measurement.description.signature
        if change := signature.difference(old.measurement.description.signature):
            return dataclasses.replace(new, reason=f"its {change}")
        baseline = with_known_spread(_baseline(old), old.baseline)
        if baseline.processes == 1 and not (old.baseline and old.baseline.processes > 1):
            guessed.append(new.id)
        rule = Rule(_tolerance(new, tolerance), len(after.results))
        estimate = estimate_of(baseline, new.measurement.description, new.measurement.readings)
        new = dataclasses.replace(
            new, baseline=baseline, limit=old.limit, tolerance_pct=rule.tolerance_pct
        )
        return judged(new, estimate, rule, can_confirm=False)

    run = _compared(_by_key(before), _by_key(after), after, judge)
    note = (
        f"There is no noise estimate in {label} for {counted(len(guessed), 'case')}, which one "
        "process measured, so the noise is a guess. The record of an update has a real one."
    )
    return dataclasses.replace(run, notes=(note,) if guessed else ())


def compared_rows(before: Run, after: Run, tolerance: float | None) -> Run:
    """Latency against latency, for rows with the same operator, dtype, shapes and group."""

    def judge(old: Result, new: Result) -> Result:
        assert old.measurement
        assert new.measurement
        allowed = _tolerance(new, tolerance)
        change = change_pct(math.log(new.measurement.seconds / old.measurement.seconds))
        verdict: Verdict = "pass"
        if abs(change) > allowed:
            verdict = "regressed" if change < 0 else "improved"
        reason = (
            f"bandwidth {'fell' if change < 0 else 'rose'} {abs(change):.1f}%, "
            f"{'within' if verdict == 'pass' else 'beyond'} the tolerance of {allowed:g}%"
        )
        baseline = dataclasses.replace(_baseline(old), latency_us=old.measurement.seconds * 1e6)
        return dataclasses.replace(
            new,
            verdict=verdict,
            reason=reason,
            change_pct=change,
            tolerance_pct=allowed,
            baseline=dataclasses.replace(baseline, software=new.measurement.description.software),
        )

    run = _compared(_by_row(before), _by_row(after), after, judge)
    devices = [str(side.environment.get("device")) for side in (before, after)]
    notes = [f"The devices differ: {' and '.join(devices)}."] * (len(set(devices)) > 1)
    return dataclasses.replace(run, notes=tuple(notes))


def _compared(
    before: Mapping[str, Result],
    after: Mapping[str, Result],
    run: Run,
    judge: Callable[[Result, Result], Result],
) -> Run:
    results = []
    for key, result in after.items():
        old = before.get(key)
        if not (old and old.measurement) and result.measurement:
            results.append(_unjudged(result))
        elif old and old.measurement and result.measurement:
            results.append(judge(old, _unjudged(result)))
        elif old and old.measurement and result.verdict == "skipped":
            reason = f"it ran before, but not now: {result.reason}"
            results.append(dataclasses.replace(result, verdict="error", reason=reason))
        else:
            results.append(result)
    gone = tuple(result.id for key, result in before.items() if key not in after)
    return dataclasses.replace(run, results=tuple(results), gone=gone, pruned=False)


def _unjudged(result: Result) -> Result:
    """Without what its own run concluded."""
    return Result(
        result.id,
        result.origin,
        result.work,
        "new",
        "the earlier run didn't measure it",
        tolerance_pct=result.tolerance_pct,
        notes=result.notes,
        measurement=result.measurement,
        limit=result.limit,
    )


def _baseline(result: Result) -> Baseline:
    assert result.measurement
    return fit(result.measurement, result.limit or PeakBandwidth(1, "unknown"))


def _tolerance(result: Result, given: float | None) -> float:
    return next(v for v in (given, result.tolerance_pct, DEFAULT_TOLERANCE) if v is not None)


def _by_key(run: Run) -> dict[str, Result]:
    return _numbered((f"{r.origin.device_class} {r.origin.key}", r) for r in run.results)


def _by_row(run: Run) -> dict[str, Result]:
    def name(work: Work) -> str:
        group = f" group={work.group}" * (work.group > 1)
        return f"{work.operator.lower()} {respelt(work.dtype)} {json.dumps(work.shapes)}{group}"

    named = _numbered((name(result.work), result) for result in run.results)
    return {key: dataclasses.replace(result, id=result.id or key) for key, result in named.items()}


def _numbered(named: Iterable[tuple[str, Result]]) -> dict[str, Result]:
    """Cases of one name, as on two devices or with other parameters, pair up in their order."""
    results = {}
    seen: collections.Counter[str] = collections.Counter()
    for name, result in named:
        seen[name] += 1
        results[name + f" #{seen[name]}" * (seen[name] > 1)] = result
    return results
