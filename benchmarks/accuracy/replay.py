"""Judging saved samples again, to try another rule or model without measuring."""

from pytest_devperf.reports.record import from_record
from pytest_devperf.stats.fitting import fit_baseline
from pytest_devperf.stats.paired import launch_offset_sd, paired_estimate
from pytest_devperf.stats.stored import stored_estimates
from pytest_devperf.verdicts.evidence import Evidence
from pytest_devperf.verdicts.judging import judge


def replayed(runs):
    """The runs with today's verdicts. A rule that wants more samples gets only the saved ones."""
    refitted = {}
    for run in runs:
        if "record" not in run or "applied" in run or run["tool"] == "recording":
            yield run
            continue
        results = from_record(run["record"]).results
        if run["tool"] == "update":
            for result in results:
                entry = fit_baseline(result.measurement, result.limit)
                refitted[_recording(entry)] = entry
            yield run
            continue
        yield run | {"verdicts": [_verdict(result, len(results), refitted) for result in results]}


def _verdict(result, cases, refitted):
    measurement, base = result.measurement, result.other_side
    baseline = result.baseline
    if base:
        offset = launch_offset_sd(base.description, result.origin.device)
        estimate = paired_estimate(base.readings, measurement.readings, offset)
    else:
        baseline = refitted.get(_recording(baseline), baseline)
        [estimate] = stored_estimates([(baseline, measurement)])
    known = measurement, result.limit, result.criteria, cases, baseline, estimate
    evidence = Evidence(*known, other_side=base, can_confirm=measurement.processes == 1)
    return judge(result, evidence.confirmed_by(result.confirmation)).verdict


def _recording(baseline):
    """The probes' times tell one recording from another, and no change to the fit moves them."""
    return tuple(probe.microseconds for probe in baseline.probes.values())
