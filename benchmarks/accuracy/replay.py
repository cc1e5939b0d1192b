"""Judging saved samples again, to try another rule or model without measuring."""

from pytest_devperf.reports.record import from_record
from pytest_devperf.stats.decision import Rule
from pytest_devperf.stats.fitting import fit
from pytest_devperf.stats.paired import launch_offset, paired_estimate
from pytest_devperf.stats.stored import estimate_of


def replayed(runs):
    """The runs with today's verdicts. A rule that wants more samples gets only the saved ones."""
    refitted = {}
    for run in runs:
        if "record" not in run:
            yield run
            continue
        results = from_record(run["record"]).results
        if run["tool"] == "update":
            for result in results:
                entry = fit(result.measurement, result.limit)
                refitted[_recording(entry)] = entry
            yield run
            continue
        yield run | {"verdicts": [_verdict(result, len(results), refitted) for result in results]}


def _verdict(result, cases, refitted):
    measurement, rule = result.measurement, Rule(result.tolerance_pct, cases)
    if base := result.other_side:
        offset = launch_offset(base.description, result.origin.device)
        return rule.verdict(paired_estimate(base.readings, measurement.readings, offset))
    baseline = refitted.get(_recording(result.baseline), result.baseline)
    return rule.verdict(estimate_of(baseline, measurement.description, measurement.readings))


def _recording(baseline):
    """The probes' times tell one recording from another, and no change to the fit moves them."""
    return tuple(probe.microseconds for probe in baseline.probes.values())
