"""Speed-ups of a known size, floors on them, and the FLOP peak."""

import contextlib
import subprocess
import sys
import timeit
from functools import partial
from pathlib import Path

import torch

from pytest_devperf.calls.global_state import threads_set
from pytest_devperf.devices import open_device
from pytest_devperf.timing.peaks import compute_limit

from .runs import cases

# The reference is the same operator on twice as many tensors.
TWICE = """
import pytest, torch
KERNELS = {{
    "tanh": (torch.tanh, 256, 512), "softmax": (lambda x: x.softmax(-1), 512, 1024),
    "sum": (torch.sum, 1024, 2048), "gram": (lambda x: x @ x.T, 192, 256),
    "sort": (lambda x: x.sort()[0], 16, 512),
}}

@pytest.mark.parametrize("repeat", range({repeats}))
@pytest.mark.parametrize("name", KERNELS)
def test_twice(devperf, name, repeat):
    fn, *shape = KERNELS[name]
    once = lambda *xs: [fn(x) for x in xs[:2]][0]
    twice = lambda *xs: [fn(x) for x in xs][0]
    devperf.configure(reference=twice, min_speedup={floor}, checks="time", max_time=2)
    devperf(once, *(torch.randn(shape) for _ in range(4)))
"""


@contextlib.contextmanager
def neighbour(present):
    command = [sys.executable, Path(__file__).parent / "accuracy/neighbour.py", "cpu"]
    with contextlib.ExitStack() as stack:
        if present:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            stack.enter_context(subprocess.Popen(command, **pipes)).stdout.readline()
        yield


def floors(folder):
    """Half of the 200 verdicts of each kind are reached beside the neighbour."""
    for busy in (False, True):
        for place, floor in (("above", 2 / 1.1), ("below", 2 / 0.9)):
            with neighbour(busy):
                judged = cases(folder, TWICE.format(repeats=20, floor=floor))
            failed = sum(case["verdict"] == "regressed" for case in judged)
            read = sorted(case["speedup"] for case in judged)
            near = sum(abs(speedup / 2 - 1) <= 0.03 for speedup in read)
            yield (
                f"{'neighbour' if busy else 'quiet'}, 10% {place} the floor: {failed}/{len(read)} "
                f"failed; 2.00 reads {read[0]:.2f} to {read[-1]:.2f}, with a median of "
                f"{read[len(read) // 2]:.3f}, and {near} are within 3%"
            )


def flop_peak(folder):
    ratios = []
    with threads_set(1):
        for _ in range(7):
            ours = compute_limit(open_device("cpu", 1), "float32").tflops
            rates = []
            for side in (64, 128, 200, 256, 500, 640, 1024, 1536, 2048):
                product = partial(torch.mm, *torch.randn(2, side, side))
                rates.append(2 * side**3 / min(timeit.repeat(product, number=1, repeat=5)) / 1e12)
            ratios.append(ours / max(rates))
    low, median, high = sorted(ratios)[::3]
    yield f"the peak is {median:.3f} of torch.mm's best ({low:.3f} to {high:.3f})"


BENCHMARKS = (floors, flop_peak)
