"""The statistics, on seeded synthetic noise."""

import dataclasses
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from synthetic import DESCRIPTION, baseline, reading, result

from pytest_devperf.records.measurement import CallSummary, Measurement
from pytest_devperf.records.packing import PackedReadings
from pytest_devperf.records.peaks import PeakBandwidth
from pytest_devperf.records.readings import Block
from pytest_devperf.stats.decision import DecisionRule
from pytest_devperf.stats.estimate import Estimate, t_quantile
from pytest_devperf.stats.fitting import fit_baseline, fit_baselines, with_known_spread
from pytest_devperf.stats.spread import Spread, spread_of, trimmed_mean
from pytest_devperf.stats.stored import stored_estimates
from pytest_devperf.verdicts.reasons.causes import trace_difference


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


def stored_estimate(losses, sd=0.01, correction_sd=0.0):
    return Estimate(tuple(losses), Spread(sd, 8), 3, correction_sd=correction_sd)


@pytest.mark.parametrize(
    ("tail", "df", "in_the_tables"),
    [(0.025, 1, 12.706), (0.025, 2, 4.303), (0.001, 5, 5.893), (0.0005, 30, 3.646)],
)
def test_students_quantiles(tail, df, in_the_tables):
    assert t_quantile(tail, df) == pytest.approx(in_the_tables, abs=1e-3)


def test_one_process_in_five_may_be_wild():
    assert trimmed_mean([1, 2, 3, 4, 100]) == 3
    assert spread_of([1, 2, 3, 4, 100]) == spread_of([1, 2, 3, 4, 5])
    assert spread_of([1, 2, 3]) == (1, 2)


def test_no_number_of_processes_removes_what_a_run_shares():
    stored = Estimate((0.0,), Spread(0.03, 8), baseline_processes=1000)
    assert stored.standard_error_with(1000) == pytest.approx(0.03 * 2**0.5, rel=0.01)
    assert Estimate((0.0,), Spread(0.03, 8)).standard_error_with(1000) < 0.001


def test_a_case_is_inconclusive_only_after_every_process():
    rule = DecisionRule(10)
    early, last = (stored_estimate([0.18] * count, correction_sd=0.09) for count in (9, 10))
    assert rule.verdict(last) == "inconclusive"
    assert rule.is_settled(last)
    assert not rule.is_settled(early)


@pytest.mark.parametrize(
    ("loss", "error", "verdict"),
    [
        (0.12, 0.05, "pass"),  # beyond the tolerance, but no loss is shown
        (0.0, 0.11, "pass"),
        (0.0, 0.13, "inconclusive"),
        (0.22, 0.07, "inconclusive"),
        (0.22, 0.04, "regressed"),
    ],
)
def test_a_pass_rules_out_three_times_the_tolerance(loss, error, verdict):
    assert DecisionRule(10).verdict(stored_estimate([loss] * 10, 1e-4, error)) == verdict


def test_a_state_that_the_baseline_never_saw_widens_the_error():
    rng = random.Random(0)
    stored = baseline(rng, busy=0)
    assert estimate_of(stored, DESCRIPTION, [reading(rng, busy=1)]).correction_sd > 0.05
    assert estimate_of(stored, DESCRIPTION, [reading(rng, busy=0)]).correction_sd < 0.02


def test_faster_probes_from_another_numpy_raise_no_alarm():
    rng = random.Random(0)
    stored, rule = baseline(rng, busy=0), DecisionRule(10)
    halved = tuple(
        Block(block.samples, {name: t / 2 for name, t in block.probes.items()}, block.elapsed)
        for block in reading(rng, busy=0)
    )
    upgraded = dataclasses.replace(DESCRIPTION, software={"numpy": "3.0"})
    assert estimate_of(stored, upgraded, [halved] * 5).slowdown > 0.5
    assert rule.verdict(estimate_of(stored, upgraded, [halved] * 5)) == "inconclusive"


def test_more_cases_need_surer_failures_and_keep_the_tolerance():
    few, many = DecisionRule(10, cases=10), DecisionRule(10, cases=10_000)
    steady, noisy = (stored_estimate([0.0], sd) for sd in (0.005, 0.04))
    assert many.detectable(steady) == few.detectable(steady) == few.threshold
    assert many.detectable(noisy) > few.detectable(noisy) > few.threshold


def test_an_early_look_needs_a_larger_loss_than_the_last():
    rule = DecisionRule(10)
    assert not rule.is_settled(stored_estimate([0.2] * 2, 0.025))
    assert rule.verdict(stored_estimate([0.2] * 10, 0.025)) == "regressed"


def test_one_process_never_suffices_and_cannot_outvote_the_others():
    rule = DecisionRule(10)
    assert not rule.is_settled(stored_estimate([3.0]))
    assert rule.is_settled(stored_estimate([3.0, 3.0]))
    assert not rule.is_settled(stored_estimate([3.0, 0.0]))
    assert rule.verdict(stored_estimate([3.0, 0.0, 0.0, 0.0, 0.0])) == "pass"


@pytest.mark.parametrize("processes", [1, 2, 5, 9])
def test_fewer_processes_never_narrow_a_stored_spread(processes):
    rng = random.Random(0)
    old, new = baseline(rng, 10, process_sd=0.09), baseline(rng, processes, process_sd=0.01)
    assert new.spread_pct < with_known_spread(new, old).spread_pct == old.spread_pct


def test_a_lucky_case_gets_the_spread_that_its_suite_shows():
    rng = random.Random(0)

    def case(sd):
        readings = PackedReadings(reading(rng, busy=0, process_sd=sd) for _ in range(3))
        return Measurement(DESCRIPTION, readings), PeakBandwidth(10, "given")

    lucky = case(0)
    pooled = fit_baselines([lucky, *(case(0.08) for _ in range(9))])[0].baseline
    assert pooled.spread_pct > 2 * fit_baseline(*lucky).spread_pct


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
    for fit, case in zip(fit_baselines(cases), cases, strict=True):
        alone = fit_baseline(*case)
        assert dataclasses.replace(fit.baseline, spread_pct=alone.spread_pct) == alone
    pairs = [(baseline(random.Random(n)), each) for n, each in enumerate(measured)]
    alone = [stored_estimates([pair])[0].slowdown for pair in pairs]
    assert [estimate.slowdown for estimate in stored_estimates(pairs)] == pytest.approx(alone)


def test_causes():
    before = CallSummary({"aten::add": 1, "aten::mul": 2}, 0, 0)
    cloning = CallSummary(before.operators | {"aten::clone": 1}, 16 << 20, 0)
    assert trace_difference(before, cloning) == "new: aten::clone ×1, 16 MiB more allocated"
    assert trace_difference(before, CallSummary({"aten::add": 3}, 0, 0)) == (
        "more: aten::add ×3 (was ×1); gone: aten::mul ×2"
    )
    assert trace_difference(before, before) == ""
