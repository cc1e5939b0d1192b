"""The terms of the variance model in recorded runs, and how much of them the probes remove."""

import math
import statistics

import numpy as np

from pytest_devperf.reports.record import from_record
from pytest_devperf.stats.fitting import fit_baseline
from pytest_devperf.stats.stored import stored_estimates


def noise_table(runs):
    quiet = [from_record(run["record"]).results for run in runs if not run["busy"]]
    busy = [from_record(run["record"]).results for run in runs if run["busy"]]
    yield "| case | SD by process: raw; corrected | SD by run | neighbour: raw; corrected |"
    yield "|---|---|---|---|"
    deviations = []
    for index, (name, *_) in enumerate(runs[0]["cases"]):
        own = [results[index] for results in quiet]
        estimates = _against_each_other(own, own)
        losses = np.array([estimate.slowdowns for estimate in estimates])
        variance = losses.var(axis=1, ddof=1).mean()
        # A loss holds two runs, each with the mean of its processes.
        by_run = (losses.mean(axis=1) ** 2).mean() / 2 - variance / losses.shape[1]
        deviations += list((losses - losses.mean(axis=1, keepdims=True)).ravel() / variance**0.5)
        disturbed = _against_each_other(own, [results[index] for results in busy])
        corrected = statistics.fmean(estimate.slowdown for estimate in disturbed)
        raw = corrected + statistics.fmean(estimate.correction for estimate in disturbed)
        sds = f"{_raw_sd(own):.1%}; {variance**0.5:.1%} | {max(by_run, 0) ** 0.5:.1%}"
        yield f"| {name} | {sds} | {raw:+.1%}; {corrected:+.1%} |"
    kurtosis = np.mean(np.power(deviations, 4)) / np.mean(np.square(deviations)) ** 2
    yield f"\nThe processes' offsets have a kurtosis of {kurtosis:.1f}."


def _against_each_other(recorded, gated):
    baselines = [(each, fit_baseline(each.measurement, each.limit)) for each in recorded]
    pairs = [(old, new.measurement) for own, old in baselines for new in gated if new is not own]
    return stored_estimates(pairs)


def _raw_sd(results):
    by_process = (result.measurement.readings.samples_by_process() for result in results)
    levels = ([math.log(np.median(samples)) for samples in own] for own in by_process)
    return math.sqrt(statistics.fmean(map(statistics.variance, levels)))
