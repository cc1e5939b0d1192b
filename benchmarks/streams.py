"""Overlap on CPU streams, and the cost of planning."""

import random
import time

import torch

from pytest_devperf import Step
from pytest_devperf.cases.pipelines.schedule import Schedule

from .runs import cases

TWO_PRODUCTS = """
import torch
from pytest_devperf import Step

def test_it(devperf):
    a, b = torch.rand(2, 640, 640)
    devperf.pipeline([Step(torch.mm, [a, a], "a2", "one"), Step(torch.mm, [b, b], "b2", "two")])
"""


def overlap(folder):
    figures = [
        cases(folder, TWO_PRODUCTS)[0]["measurement"]["details"]["pipeline"] for _ in range(3)
    ]
    ratios = (f"{f['serial_seconds'] / f['overlapped_seconds']:.2f}" for f in figures)
    yield f"two products on two streams run {', '.join(ratios)} times as fast as in series"


def planning(folder):
    rng, tensors = random.Random(0), torch.empty(500, 16).unbind()
    streams = ["compute", "h2d", "d2h", "comm", "host"]
    steps = [
        Step(lambda x, y: None, rng.sample(tensors, 2), rng.choice(tensors), rng.choice(streams))
        for _ in range(10_000)
    ]
    start = time.perf_counter()
    plan = Schedule(steps, {}).plan
    seconds = time.perf_counter() - start
    yield f"10,000 steps with {len(plan.dependencies):,} dependencies take {seconds:.2f} s"


BENCHMARKS = (overlap, planning)
