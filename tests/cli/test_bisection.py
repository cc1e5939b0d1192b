"""The search, on made-up histories whose commits have known times."""

import math
import random

import pytest

from pytest_devperf.cli.bisect.search import Comparison, Search


class Line:
    """Commits "0" to "64", with a loss at each of the steps."""

    def __init__(self, steps, broken=(), lie_at=None, noise=0.0, seed=0):
        self.steps, self.broken, self.lie_at = steps, broken, lie_at
        self.noise, self.rng, self.comparisons = noise, random.Random(seed), 0

    def compare(self, old, new, tolerance):
        self.comparisons += 1
        if int(new) in self.broken:
            return None
        loss = sum(size for at, size in self.steps.items() if int(old) < at <= int(new))
        read = loss + self.rng.gauss(0, self.noise) + 0.1 * (self.comparisons == self.lie_at)
        return Comparison(read, min(read, loss + self.noise) > tolerance)

    def between(self, old, new):
        return list(map(str, range(int(old) + 1, int(new) + 1)))

    def branches(self, merge):
        return []

    def culprits(self):
        whole = Comparison(sum(self.steps.values()), True)
        return Search(self, lambda message: None).culprits("0", "64", whole)

    def found(self):
        return [int(culprit.commit) for culprit in self.culprits()]


@pytest.mark.parametrize("at", [1, 2, 31, 32, 33, 64])
def test_one_step_takes_seven_comparisons(at):
    line = Line({at: 0.1})
    assert (line.found(), line.comparisons) == ([at], 7)


@pytest.mark.parametrize("sizes", [(0.06, 0.06), (0.05, 0.3), (0.3, 0.05)])
@pytest.mark.parametrize("seed", range(5))
def test_a_loss_in_two_steps_names_both(sizes, seed):
    assert Line(dict(zip((9, 50), sizes, strict=True)), noise=0.005, seed=seed).found() == [9, 50]


def test_a_wrong_turn_is_not_confirmed_and_the_search_starts_again():
    assert Line({50: 0.1}, lie_at=1).found() == [50]


def test_commits_that_cannot_run_are_skipped_and_named_if_they_may_be_the_cause():
    assert Line({50: 0.1}, broken={32, 48}).culprits()[0].skipped == ()
    [culprit] = Line({50: 0.1}, broken={49, 50}).culprits()
    assert (culprit.commit, culprit.cleared, culprit.skipped) == ("51", "48", ("49", "50"))


def test_a_gradual_loss_names_no_commit():
    assert Line(dict.fromkeys(range(1, 65), math.log(1.2) / 64)).found() == []
