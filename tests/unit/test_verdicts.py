"""The statistics, on seeded synthetic noise."""

import dataclasses
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from synthetic import DESCRIPTION, baseline, reading, result

from pytest_devperf.checks.causes import slowdown_cause
from pytest_devperf.records.limits import PeakBandwidth
from pytest_devperf.records.measurement import Measurement, Trace
from pytest_devperf.records.packing import PackedReadings
from pytest_devperf.records.readings import Block
from pytest_devperf.stats.decision import DecisionRule
from pytest_devperf.stats.estimate import Estimate
from pytest_devperf.stats.fitting import fit_baseline, fit_baselines
from pytest_devperf.stats.stopping import max_processes, needs_another_process
from pytest_devperf.stats.stored import stored_estimates


def estimate_of(stored, description, readings):
    return stored_estimates([(stored, Measurement(description, PackedReadings(readings)))])[0]


@pytest.mark.parametrize("seed", range(5))
def test_a_state_that_few_blocks_saw_is_learnt_and_not_taken_for_strays(seed):
    rng = random.Random(seed)

    def block(slowdown):  # the probe is noisier than the case
        seconds, probe = (slowdown * rng.lognormvariate(0, sd) for sd in (0.005, 0.15))
        return Block((seconds * 1e-3,), {"dispatch": probe * 2e-5}, 0.03)

    readings = [tuple(block(slowdown) for _ in range(6)) for slowdown in (1, 1, 1, 1, 1.6)]
    stored = fit_baseline(
        Measurement(DESCRIPTION, PackedReadings(readings)), PeakBandwidth(10, "given")
    )
    assert stored.probes["dispatch"].weight == pytest.approx(1, abs=0.3)


def test_a_case_is_inconclusive_only_after_every_process():
    def disturbed(processes):
        return Estimate((0.11,) * processes, 0.02, systematic_sd=0.09, correction_sd=0.09)

    assert DecisionRule(10).verdict(disturbed(8)) == "inconclusive"
    assert needs_another_process(DecisionRule(10), disturbed(7))
    assert not needs_another_process(DecisionRule(10), disturbed(8))


@pytest.mark.parametrize(
    ("loss", "error", "verdict"),
    [
        (0.12, 0.06, "pass"),  # beyond the tolerance, but no loss is shown
        (0.0, 0.15, "pass"),
        (0.0, 0.17, "inconclusive"),
        (0.2, 0.07, "inconclusive"),
        (0.2, 0.05, "regressed"),
    ],
)
def test_a_pass_rules_out_three_times_the_tolerance(loss, error, verdict):
    assert DecisionRule(10).verdict(Estimate((loss,) * 4, 0, systematic_sd=error)) == verdict


def test_such_a_state_counts_as_disturbed():
    rng = random.Random(0)
    stored = baseline(rng, busy=0)
    assert estimate_of(stored, DESCRIPTION, [reading(rng, busy=1)]).disturbed
    assert not estimate_of(stored, DESCRIPTION, [reading(rng, busy=0)]).disturbed


def test_faster_probes_from_another_numpy_raise_no_alarm():
    rng = random.Random(0)
    stored, rule = baseline(rng, busy=0), DecisionRule(10)
    halved = tuple(
        Block(block.samples, {name: t / 2 for name, t in block.probes.items()}, block.elapsed)
        for block in reading(rng, busy=0)
    )
    upgraded = dataclasses.replace(DESCRIPTION, software={"numpy": "3.0"})
    assert estimate_of(stored, upgraded, [halved] * 5).loss > 0.5
    assert rule.verdict(estimate_of(stored, upgraded, [halved] * 5)) == "inconclusive"


def test_more_cases_get_more_processes_and_the_same_tolerance():
    few, many = DecisionRule(10, cases=10), DecisionRule(10, cases=10_000)
    twice_slow = Estimate((0.2, 0.2), 0.01)
    assert max_processes(many, twice_slow) > max_processes(few, twice_slow)
    assert needs_another_process(many, twice_slow)
    assert not needs_another_process(few, twice_slow)
    assert many.critical_loss(0.01) == few.critical_loss(0.01) == few.threshold
    assert many.critical_loss(0.06) > few.critical_loss(0.06) > few.threshold


def test_one_process_never_suffices_and_cannot_outvote_the_others():
    rule = DecisionRule(10)
    assert needs_another_process(rule, Estimate((3.0,), 0.01))
    assert not needs_another_process(rule, Estimate((3.0, 3.0), 0.01))
    assert needs_another_process(rule, Estimate((3.0, 0.0), 0.01))
    assert rule.verdict(Estimate((3.0, 0.0), 0.01)) != "regressed"


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.integers(), st.floats(0, 0.2), st.floats(0, 50), st.integers(1, 5))
def test_a_slower_case_never_gets_a_better_verdict(seed, noise, tolerance, processes):
    stored, ranks = baseline(random.Random(seed), process_sd=noise), []
    for slowdown in (0.3, 0.7, 0.9, 1, 1.05, 1.1, 1.2, 1.5, 3):
        rng = random.Random(seed + 1)
        readings = [reading(rng, slowdown, process_sd=noise) for _ in range(processes)]
        verdict = DecisionRule(tolerance).verdict(estimate_of(stored, DESCRIPTION, readings))
        ranks.append(["improved", "pass", "inconclusive", "regressed"].index(verdict))
    assert ranks == sorted(ranks)


def test_cases_come_out_of_a_batch_as_they_do_alone(monkeypatch):
    monkeypatch.setattr("pytest_devperf.stats.batches._LARGEST_BATCH", 2)
    measured = [result(f"case {n}", 1 + n / 10, 1 + n % 3).measurement for n in range(15)]
    cases = [(each, PeakBandwidth(10, "given")) for each in measured]
    assert [fit.baseline for fit in fit_baselines(cases)] == [fit_baseline(*case) for case in cases]
    pairs = [(baseline(random.Random(n)), each) for n, each in enumerate(measured)]
    alone = [stored_estimates([pair])[0].loss for pair in pairs]
    assert [estimate.loss for estimate in stored_estimates(pairs)] == pytest.approx(alone)


def test_causes():
    before = Trace({"aten::add": 1, "aten::mul": 2}, 0, 0)
    cloning = Trace(before.operators | {"aten::clone": 1}, 16 << 20, 0)
    assert slowdown_cause(before, cloning, []) == "new: aten::clone ×1, 16 MiB more allocated"
    assert slowdown_cause(before, Trace({"aten::add": 3}, 0, 0), []) == (
        "more: aten::add ×3 (was ×1); gone: aten::mul ×2"
    )
    assert slowdown_cause(before, before, []).startswith("the same operators ran slower")
