"""The real gate on the tests' simulated machine, beside a comparison of two medians."""

import collections
import math
import random
import statistics
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))

from simulated_run import Case, Machine, run

CASES = 10
CLEAN_RUNS = 200
SLOW_RUNS = 40
# What has changed or the base of a paired run, the tolerance, the SD between processes, and the
# share of its variance that a run has in common.
ROWS = [
    ("code", 10, 0.05, 0.5),
    ("torch", 10, 0.02, 0.3),
    ("torch", 10, 0.05, 0.5),
    ("main", 5, 0.02, 0.3),
]


def _medians_differ(machine, slowdown, tolerance):
    def median(level):
        case = Case(machine, level + machine.offset(machine.shared))
        return statistics.median(sample for _ in range(10) for sample in case.block().samples)

    return median(0) / median(math.log(slowdown)) < 1 - tolerance / 100


def _tally(row, loss):
    kind, tolerance, sd, shared = row
    how = {"against": kind} if kind == "main" else {"changed": kind}
    machine = Machine(random.Random(1), process_sd=sd, shared=shared)
    slowdown = 100 / (100 - loss)
    tally = collections.Counter()
    for _ in range(SLOW_RUNS if loss else CLEAN_RUNS):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            if kind != "main":
                run(folder, machine, CASES, update=True, tolerance=tolerance)
            results = run(folder, machine, CASES, slowdown, tolerance=tolerance, **how)
        tally.update(result.verdict for result in results)
        tally["two medians fail"] += sum(
            _medians_differ(machine, slowdown, tolerance) for _ in results
        )
    return f"{row}, loss {loss}%: {dict(sorted(tally.items()))}"


def simulation(folder):
    """Nothing is timed, so it uses every core."""
    settings = [(row, loss) for row in ROWS for loss in (0, 2 * row[1], 30)]
    with ProcessPoolExecutor() as pool:
        yield from pool.map(_tally, *zip(*settings, strict=True))


BENCHMARKS = (simulation,)
