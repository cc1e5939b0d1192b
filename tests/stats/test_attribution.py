"""Which module and place get the blame, on made-up times."""

import random

import pytest

from pytest_devperf.records.breakdown import PYTHON, Place, shares_of
from pytest_devperf.stats.attribution import blames

PARTS = {"attn.q": 2, "attn.o": 2, "attn": 1.5, "mlp.up": 3, "mlp.down": 3, "mlp": 0.5, "norm": 0.2}


def model(rng, slower=lambda path: 1, extra=()):
    """Twelve layers' places, each off by 2%, and their total time."""
    times = {
        (f"layers.{layer}.{part}", f"aten::{part}", part): time * slower(f"layers.{layer}.{part}")
        for layer in range(12)
        for part, time in PARTS.items()
    } | dict(extra)
    noisy = {key: time * rng.gauss(1, 0.02) for key, time in times.items()}
    total = sum(noisy.values())
    places = (
        Place(
            module,
            operator,
            "forward",
            f"model.py:{len(text)}",
            text,
            time / total,
            0.01 * time / total,
        )
        for (module, operator, text), time in noisy.items()
    )
    return tuple(places), sum(times.values())


def blamed(seed=0, **change):
    rng = random.Random(seed)
    (before, was), (now, has) = model(rng), model(rng, **change)
    return blames(shares_of(before), now, has / was)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("factor", "inside", "expected"),
    [
        (5, "layers.7.mlp", "layers.7.mlp"),
        (9, "layers.11.mlp.down", "layers.11.mlp.down"),
        (3, "layers.1.", "layers.1"),
        (1.4, "mlp", "layers.*.mlp"),
    ],
)
def test_the_least_module_that_holds_the_loss_is_first(seed, factor, inside, expected):
    [blame] = blamed(seed, slower=lambda path: factor if inside in path else 1)
    assert (blame.module, blame.share) == (expected, pytest.approx(1, abs=0.1))


def test_two_causes_are_ranked():
    factors = {"layers.2.attn.q": 10, "layers.9.mlp.up": 5}
    found = blamed(slower=lambda path: factors.get(path, 1))
    assert [(each.module, round(each.share, 1)) for each in found] == [
        ("layers.2.attn.q", 0.6),
        ("layers.9.mlp.up", 0.4),
    ]


@pytest.mark.parametrize("module", ["", "layers.3.norm"])
def test_python_is_a_place_of_its_own(module):
    [blame] = blamed(extra={(module, PYTHON, "sleep(1)"): 30})
    assert (blame.module, [place.what for place in blame.places]) == (module, ["Python in forward"])


@pytest.mark.parametrize("seed", range(20))
def test_a_loss_that_is_everywhere_names_no_layer(seed):
    found = blamed(seed, slower=lambda path: 1.15)
    assert not any(character.isdigit() for blame in found for character in blame.module)


def test_a_baselines_shares_are_small():
    assert len(str(shares_of(model(random.Random(0))[0]))) < 2000


def test_shares_add_up_where_the_profiled_call_gained_more_than_the_timed_ones():
    rng = random.Random(0)
    before, _ = model(rng)
    now, _ = model(rng, lambda path: 9 if path.startswith(("layers.7.mlp", "layers.2.attn")) else 1)
    found = blames(shares_of(before), now, 1.2)
    assert 0.9 < sum(blame.share for blame in found) <= 1
    assert all(sum(place.share for place in blame.places) <= blame.share + 1e-9 for blame in found)
