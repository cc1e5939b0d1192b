"""Paired sampling and its verdicts, on a machine with scripted noise."""

import dataclasses
import itertools
import random

import pytest
from synthetic import DESCRIPTION

from pytest_devperf.records.measurement import CallSummary
from pytest_devperf.stats.decision import DecisionRule, most_pairs
from pytest_devperf.stats.estimate import change_pct
from pytest_devperf.stats.paired import launch_offset_sd, paired_estimate
from pytest_devperf.timing.turns import paired_readings


@dataclasses.dataclass
class Target:
    name: str
    seconds: float
    log: list
    machine: object  # how much slower the turn with a given number is

    @property
    def description(self):
        return dataclasses.replace(DESCRIPTION, call_seconds=self.seconds)

    def turn(self, core, batches):
        self.log.append((self.name, core, batches))
        return self.seconds * self.machine(len(self.log))


class Turns:
    """The readings of some pairs."""

    def __init__(self, max_time=10, launch_sd=0.0):
        self.max_time, self.launch_sd = max_time, launch_sd
        self.pairs = []

    @property
    def estimate(self):
        return paired_estimate(*zip(*self.pairs, strict=True), self.launch_sd)


def take(turns, slowdown=1.0, machine=lambda number: 1, seconds=1e-3):
    log = []
    base, head = Target("A", seconds, log, machine), Target("B", seconds * slowdown, log, machine)
    turns.pairs.append(paired_readings(base, head, turns.max_time))
    return log


def judge(rng, rule, loss_pct, offset=0.015, noise=0.04):
    turns = Turns()
    while not (turns.pairs and rule.is_settled(turns.estimate)):
        slowdown = rng.lognormvariate(0, offset) / (1 - loss_pct / 100)
        take(turns, slowdown, lambda number: rng.lognormvariate(0, noise))
    return rule.verdict(turns.estimate), len(turns.pairs)


def test_the_order_is_balanced_and_no_side_finds_its_own_caches():
    log = take(Turns())
    assert "".join(name for name, _, _ in log) == "ABABABABBABABABA" * 2
    for (name, core, _), (next_name, next_core, _) in itertools.pairwise(log):
        assert name != next_name or core != next_core


def test_both_sides_take_as_many_batches_though_one_is_slower():
    assert {batches for _, _, batches in take(Turns(), slowdown=2)} == {2}


@pytest.mark.parametrize(
    "machine",
    [
        pytest.param(lambda number: 1.03**number, id="drift"),
        pytest.param(lambda number: 1.7 if number % 22 > 10 else 1, id="two speeds"),
        pytest.param(lambda number: 5 if number % 8 == 3 else 1, id="interruptions"),
    ],
)
def test_what_the_machine_does_cancels(machine):
    take(turns := Turns(), 1.25, machine)
    assert change_pct(turns.estimate.slowdown) == pytest.approx(-20)


def test_a_slow_call_stays_within_its_budget():
    assert len(take(Turns(), 1.05, seconds=2)) * 2 <= 2 * 10


def test_a_noisy_pair_takes_more_turns():
    rng = random.Random(0)
    noisy = take(Turns(), machine=lambda number: rng.lognormvariate(0, 0.3))
    assert len(noisy) >= 2 * len(take(Turns()))


@pytest.mark.parametrize(
    ("device", "launches", "doubted"),
    [("cuda:0", 20, True), ("cuda:0", 1, False), ("cpu", 20, False)],
)
def test_one_pair_does_not_clear_many_short_kernels_on_a_gpu(device, launches, doubted):
    trace = CallSummary({"aten::add": launches}, 0, 0)
    description = dataclasses.replace(DESCRIPTION, call_seconds=37e-6, trace=trace)
    turns = Turns(10, launch_offset_sd(description, device))
    take(turns, seconds=37e-6)
    assert DecisionRule(5).is_settled(turns.estimate) != doubted


def test_unchanged_code_mostly_needs_one_pair_and_a_plain_loss_is_caught():
    rng, rule = random.Random(0), DecisionRule(5, cases=25)
    verdicts, pairs = zip(*(judge(rng, rule, 0) for _ in range(300)), strict=True)
    assert set(verdicts) <= {"pass", "improved"}
    assert verdicts.count("pass") >= 298
    assert sum(pairs) < 1.5 * 300
    assert [judge(rng, rule, 10)[0] for _ in range(100)] == ["regressed"] * 100


def test_a_tight_tolerance_gets_the_pairs_that_it_needs():
    rng, rule = random.Random(0), DecisionRule(1.5, 100, most_pairs(1.5))
    verdicts, pairs = zip(*(judge(rng, rule, 3) for _ in range(60)), strict=True)
    assert verdicts.count("regressed") >= 54
    assert max(pairs) > 9
