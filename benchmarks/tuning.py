"""How often and how soon a race finds the best, and what calling through the table costs."""

import random
import time
import timeit

import torch

from pytest_devperf.calls.call import Call
from pytest_devperf.calls.conditions import Conditions
from pytest_devperf.calls.options import CaseOptions
from pytest_devperf.calls.prepared import Request
from pytest_devperf.cases.callable_case import CallableCase
from pytest_devperf.devices import open_device
from pytest_devperf.runner.measuring import take_reading
from pytest_devperf.tuning import (
    TuneSettings,
    TuningTable,
    current_validators,
    params_signature,
    tuned,
)
from pytest_devperf.tuning.race import race

STRETCHES = (1, 1.1, 1.1, 1.15, 1.2, 1.3, 1.5, 1.7, 2, 3)
KERNELS = (
    (torch.add, (1 << 18,), (1 << 18,)),
    (torch.mm, (192, 192), (192, 192)),
    (lambda x: x.softmax(-1), (128, 1024)),
    (lambda x: x.t().contiguous(), (300, 500)),
)


def _stretched(fn, stretch):
    def candidate(*args):
        start = time.perf_counter()
        result = fn(*args)
        end = start + (time.perf_counter() - start) * stretch
        while time.perf_counter() < end:
            pass
        return result

    return candidate


def races(folder):
    conditions, rng = Conditions(open_device("cpu", 1), CaseOptions()), random.Random(0)
    right, racing, measuring = 0, [], []
    for number in range(100):
        fn, *shapes = KERNELS[number % len(KERNELS)]
        args = tuple(map(torch.rand, shapes))
        order = rng.sample(list(enumerate(STRETCHES)), len(STRETCHES))
        candidates = {str(rank): _stretched(fn, stretch) for rank, stretch in order}
        start = time.perf_counter()
        right += race(candidates, Call(fn, args), conditions, TuneSettings()).winner == "0"
        racing.append(time.perf_counter() - start)
        if number % 25 == 0:  # the peer: each candidate measured as a case of its own
            start = time.perf_counter()
            for candidate in candidates.values():
                with CallableCase(Call(candidate, args), conditions).prepared(
                    Request()
                ) as prepared:
                    take_reading(prepared, 10)
            measuring.append(time.perf_counter() - start)
    ours, theirs = (sum(times) / len(times) for times in (racing, measuring))
    yield f"the best won {right} of 100, in {ours:.2f} s: {ours / theirs:.2f} of measuring all"


def dispatch(folder):
    def kernel(x, y):
        pass

    x, table = torch.ones(64, 64), TuningTable(current_validators(open_device("cpu", 1).name))
    table.add("kernel", params_signature(x, x), "other")
    table.save(folder / "table.json")
    through = tuned({"first": kernel, "other": kernel}, folder / "table.json", operator="kernel")
    direct, indirect = (
        sorted(timeit.repeat(lambda fn=fn: fn(x, x), number=20_000, repeat=15))[7] / 20_000
        for fn in (kernel, through)
    )
    yield f"with two tensors, the table adds {(indirect - direct) * 1e6:.2f} us to a call"


BENCHMARKS = (races, dispatch)
