"""Rare costs and leaks, wherever their state lives, on the virtual clock."""

import collections
import functools
import itertools
import os
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from measuring import Log, measure
from virtual_machine import spend

from pytest_devperf.records.measurement import Measurement
from pytest_devperf.records.packing import PackedReadings
from pytest_devperf.stats.periodic import rare_cost

X = torch.ones(8)
CALLS = 0


def observed(check, fn, *args, max_time=10, **options):
    case = measure(fn, *args, checks=(check,), options={"max_time": max_time, **options})
    seen = case.description.observations.metrics.by_check[check]
    mean = Measurement(case.description, PackedReadings([tuple(case.blocks)])).mean_seconds * 1e6
    return SimpleNamespace(**vars(seen), typical=case.microseconds, mean=mean)


class Counter:
    shared = 0

    def __init__(self):
        self.calls, self.tensor, self.items = 0, torch.zeros(1), []
        self.ticks = itertools.count(1)

    def attribute(self, period):
        self.calls += 1
        return self.calls % period == 0

    def class_attribute(self, period):
        Counter.shared += 1
        return Counter.shared % period == 0

    def global_variable(self, period):
        global CALLS
        CALLS += 1
        return CALLS % period == 0

    def iterator(self, period):
        return next(self.ticks) % period == 0

    def in_a_tensor(self, period):
        self.tensor += 1
        return self.tensor.item() % period == 0

    def buffer(self, period):
        self.items.append(None)
        return len(self.items) == period and not self.items.clear()


PLACES = ["attribute", "class_attribute", "global_variable", "iterator", "in_a_tensor", "buffer"]


@pytest.mark.parametrize("period", [4, 30, 100])
@pytest.mark.parametrize("place", PLACES)
def test_a_cost_that_doubles_the_mean(place, period):
    is_due = getattr(Counter(), place)

    def call(x):
        spend(1000 + 1000 * period * is_due(period))
        return x

    seen = observed("mean", call, X)
    assert seen.mean == pytest.approx(2000, rel=0.01)
    assert (seen.cause, seen.reach) == (f"a cost comes once in {period} calls", "")


@pytest.mark.parametrize("keeps_a_table", [False, True])
def test_a_cost_that_the_first_call_has_too(keeps_a_table):
    state = SimpleNamespace(calls=0, table=None)

    def call(x):
        if state.calls % 10 == 0:
            spend(10_000)
            state.table = torch.ones(8) if keeps_a_table else None
        state.calls += 1
        spend(1000)
        return x

    seen = observed("mean", call, X)
    assert seen.typical == pytest.approx(11_000)
    assert seen.mean == pytest.approx(2000, rel=0.01)
    assert state.calls == 1


def test_what_only_later_calls_change_is_undone():
    weight, state = torch.ones(8), SimpleNamespace(calls=0)

    def accumulate():
        state.calls += 1
        spend(1000)
        if state.calls % 4 == 0:
            weight.mul_(2)
            state.stepped = True

    observed("mean", accumulate)
    assert (vars(state), weight.sum()) == ({"calls": 1}, 8)


@pytest.mark.parametrize("returns", [False, True])
def test_a_position_stays_put_while_a_counter_beside_it_runs(returns):
    state, log = SimpleNamespace(position=0, calls=0, keys=torch.zeros(64)), Log()

    def decode():
        log.add(state.position)
        state.keys[state.position] = 1
        state.position += 1
        state.calls += 1
        spend(1000 + 8000 * (state.calls % 8 == 0))
        return torch.tensor([state.position]) if returns else None

    assert observed("mean", decode).ratio == 2
    assert set(log.all) == {0, 1}


def test_a_run_that_is_cut_short_says_so():
    def scheduled(state):
        spend(1000)
        state.steps += 1
        assert state.steps < 20, "the schedule has ended"

    seen = observed("mean", scheduled, SimpleNamespace(steps=0))
    assert (seen.cause, seen.reach) == ("", "after 19 calls its state ran out")
    seen = observed("mean", scheduled, SimpleNamespace(steps=-1000), max_time=0.1)
    assert seen.reach.endswith("calls half of max_time was used up")


def test_a_call_without_state_gets_few_further_calls():
    def count_calls(checks):
        calls = SimpleNamespace(made=0.0)  # a float in a module's namespace shows no state
        log = Log()
        log.calls = calls

        def call(x):
            log.calls.made += 1
            spend(20_000)
            return x

        measure(call, X, checks=checks, options={"max_time": 10})
        return calls.made

    assert count_calls(("mean", "memory", "leak", "compile")) - count_calls(()) == 2


def noisy_run(rng, period=0, count=400):
    """A machine with two speeds, where one call in ten is interrupted."""
    speed, times = 1, []
    for index in range(1, count + 1):
        speed = 2.7 - speed if rng.random() < 0.01 else speed
        own = speed * rng.lognormvariate(0, 0.05) * (1 + period * (period and index % period == 0))
        times.append(own + rng.expovariate(0.3) * (rng.random() < 0.1))
    return times


def test_interruptions_are_no_rare_cost_and_hide_none():
    rng = random.Random(0)
    assert max(rare_cost(noisy_run(rng), [], False).ratio for _ in range(100)) < 1.1
    for period in (2, 3, 7, 50, 100):
        assert rare_cost(noisy_run(rng, period), [], False).ratio == pytest.approx(2, rel=0.2)


def test_an_irregular_cost_counts_only_if_the_cpu_time_shows_it():
    rng = random.Random(0)
    times = [1 + 20 * (rng.random() < 0.05) for _ in range(400)]
    assert rare_cost(times, times, False).ratio == pytest.approx(sum(times) / 400)
    assert rare_cost(times, [1] * 400, False).ratio == 1


def burn(seconds=2e-3):
    """It takes this much of its thread's CPU time, however busy the machine is."""
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


@pytest.mark.parametrize("is_a_fork", [False, True])
@pytest.mark.parametrize("how", ["pool", "new thread"])
def test_work_that_is_left_to_a_thread_counts(how, is_a_fork, monkeypatch):
    if is_a_fork:  # whose main thread keeps its parent's id
        monkeypatch.setattr(threading.current_thread(), "_native_id", os.getppid())
    with ThreadPoolExecutor(1) as pool:

        def call(x):
            pool.submit(burn) if how == "pool" else threading.Thread(target=burn).start()
            burn(3e-3)  # the caller's own time must not be set against the other thread's
            spend(1000)
            return x

        seen = observed("mean", call, X)
    assert seen.ratio > 1.5
    assert seen.cause.startswith("other threads work for")


class Cycle:
    def __init__(self):
        self.data, self.itself = bytes(1 << 14), self


def stores():
    @functools.lru_cache(128)
    def cached(key):
        return bytes(1 << 14)

    kept, recent, last = [], collections.deque(maxlen=300), {}
    window = collections.deque(maxlen=100_000)
    weight, total = torch.ones(4096, requires_grad=True), [0]
    return {
        "tensors": (lambda: kept.append(torch.ones(4096)), 1 << 14),
        "floats": (lambda: kept.append(random.random()), 32),
        "a graph": (lambda: total.__setitem__(0, total[0] + weight.exp().sum()), 1 << 14),
        "a bounded queue": (lambda: recent.append(torch.ones(4096)), 0),
        "a long window": (lambda: window.append(random.random()), 0),
        "a bounded cache": (lambda: cached(object()), 0),
        "a buffer": (lambda: kept.clear() if len(kept) > 70 else kept.append(Cycle()), 0),
        "the last value": (lambda: last.update(value=Cycle()), 0),
    }


@pytest.mark.parametrize("name", stores())
def test_a_leak_is_told_from_memory_that_stops_growing(name):
    store, size = stores()[name]

    def call():
        store()
        spend(1000)

    assert observed("leak", call, max_time=1.5).bytes == pytest.approx(size, rel=0.3)


def test_the_peak_of_pythons_heap():
    assert observed("memory", lambda: len(bytes(1 << 20))).heap_bytes == pytest.approx(
        1 << 20, rel=0.01
    )


def test_a_rare_call_is_not_taken_for_the_typical_one():
    is_due = Counter().class_attribute

    def call(x):
        if is_due(2):
            x.repeat(1000).sum().item()
        spend(1000)

    for _ in range(2):
        assert observed("memory", call, X).peak_bytes == 0
        assert observed("syncs", call, X).count == 0
        Counter.shared += 1


def test_a_call_that_keeps_its_argument_leaks_its_size():
    kept = []

    def call(x):
        kept.append(x)
        spend(1000)

    x = torch.ones(4096)
    assert observed("leak", call, x, max_time=1.5).bytes == pytest.approx(x.nbytes, rel=0.1)
