"""The peer: a plain timing loop. It prints each case's median seconds, as JSON."""

import json
import statistics
import sys
import timeit

import torch
from cases import CASES

import conftest  # noqa: F401 - it puts the releases on the path


def seconds(name):
    torch.manual_seed(0)
    fn, *args = CASES[name]()
    timer = timeit.Timer(lambda: fn(*args))
    timer.timeit(1)
    calls = max(round(0.01 / timer.timeit(1)), 1)
    return statistics.median(timer.repeat(9, calls)) / calls


torch.set_num_threads(1)
times = {}
for name in CASES:
    try:
        times[name] = seconds(name)
    except Exception as error:
        print(f"{name} doesn't run: {error!r:.200}", file=sys.stderr)
print(json.dumps(times))
