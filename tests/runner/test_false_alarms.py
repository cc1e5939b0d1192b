"""False alarms and catches of the real gate, on a simulated machine with heavy-tailed noise."""

import collections
import random

import pytest
from simulated_run import Machine, run


@pytest.fixture
def runs(tmp_path_factory):
    """Each run's verdicts. With stored baselines, each run has a recording of its own."""
    rng = random.Random(0)

    def verdicts(count, cases, slowdown=1.0, against=None, now=None, changed=None, **machine):
        for _ in range(count):
            folder = tmp_path_factory.mktemp("baselines")
            if not against:
                processes = None if changed else 3  # as on an accelerator
                run(folder, Machine(rng, **machine), cases, update=True, processes=processes)
            later = Machine(rng, **machine | (now or {}))
            results = run(folder, later, cases, slowdown, changed, against=against)
            yield collections.Counter(result.verdict for result in results)

    return verdicts


def total(runs):
    return sum(runs, collections.Counter())


@pytest.mark.parametrize("against", [None, "main"], ids=["stored", "paired"])
@pytest.mark.parametrize(("count", "cases"), [(60, 10), (1, 1000)])
def test_unchanged_code_passes(runs, against, count, cases):
    verdicts = total(runs(count, cases, against=against))
    assert verdicts.keys() <= {"pass", "improved"}
    assert verdicts["pass"] > 0.96 * count * cases


@pytest.mark.parametrize(("against", "loss"), [(None, 20), ("main", 10)], ids=["stored", "paired"])
@pytest.mark.parametrize(("count", "cases"), [(10, 10), (1, 200)])
def test_twice_the_tolerance_is_caught(runs, against, loss, count, cases):
    """A large run needs surer failures, so against stored baselines it catches fewer."""
    verdicts = total(runs(count, cases, 100 / (100 - loss), against))
    assert verdicts["regressed"] >= (0.97 if against or cases == 10 else 0.8) * count * cases


@pytest.mark.parametrize("weights", [(1, 0), (0, 1), (0.5, 0.5), (0, 0)])
def test_a_slower_machine_is_told_from_slower_code(runs, weights):
    assert total(runs(1, 30, now={"busy": 1}, weights=weights))["pass"] >= 25
    slower = total(runs(1, 30, 1.43, now={"busy": 1}, changed="torch", weights=weights))
    assert slower.keys() <= {"regressed", "inconclusive"}
    assert total(runs(1, 30, 1.43, now={"busy": 1}, weights=weights))["regressed"] >= 15


def test_a_faster_machine_does_not_hide_a_loss(runs):
    verdicts = total(runs(1, 20, 1.25, now={"busy": 0}, busy=0.8))
    assert verdicts["regressed"] + verdicts["inconclusive"] >= 18


@pytest.mark.parametrize("weights", [(1, 0), (0, 1), (0, 0)])
def test_a_state_that_the_baseline_never_saw_fails_nothing(runs, weights):
    assert total(runs(1, 50, now={"busy": 1}, busy=0, weights=weights))["regressed"] == 0


def test_a_noisy_case_passes_and_a_wild_one_is_not_recorded(runs):
    assert total(runs(1, 100, process_sd=0.1, shared=0))["pass"] >= 97
    assert total(runs(1, 100, process_sd=1))["new"] >= 80


@pytest.mark.parametrize("sd", [0.03, 0.05])
def test_noise_that_a_whole_run_shares_raises_no_alarm(runs, sd):
    verdicts = total(runs(50, 10, process_sd=sd, shared=0.5))
    assert verdicts["regressed"] + verdicts["inconclusive"] <= 2


def test_whatever_is_recorded_does_not_pass_three_times_the_time(runs):
    verdicts = total(runs(1, 200, 3, process_sd=0.2))
    assert verdicts["regressed"] > 150
    assert verdicts["pass"] + verdicts["improved"] <= 2


def test_the_old_code_settles_what_a_run_shares(runs):
    noisy = {"process_sd": 0.08, "shared": 0.95, "changed": "code"}
    assert total(runs(20, 10, **noisy)).keys() == {"pass"}
    assert total(runs(10, 10, 1.15, **noisy))["regressed"] >= 95


def test_a_slower_torch_gets_no_benefit_of_the_doubt(runs):
    noisy = {"process_sd": 0.04, "shared": 0.5, "changed": "torch"}
    assert total(runs(10, 10, 1.3, **noisy))["pass"] == 0
    assert total(runs(10, 10, **noisy))["pass"] >= 95
