"""The real gate on the tests' simulated machine, beside a comparison of two medians."""

import collections
import random
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))

from simulated_run import Case, Machine, run

RUNS, CASES = 200, 10


def _medians_differ(machine, slowdown, tolerance):
    def median(case):
        return statistics.median(sample for _ in range(30) for sample in case.block().samples)

    return median(Case(machine, 1)) / median(Case(machine, slowdown)) < 1 - tolerance / 100


def _row(folder, against, scale, loss):
    machine, slowdown = Machine(random.Random(1), process_scale=scale), 100 / (100 - loss)
    verdicts, red, peer = collections.Counter(), 0, 0
    for _ in range(RUNS):
        baselines = Path(tempfile.mkdtemp(dir=folder))
        if not against:
            run(baselines, machine, CASES, update=True)
        found = [r.verdict for r in run(baselines, machine, CASES, slowdown, against=against)]
        verdicts.update(found)
        red += "regressed" in found
        peer += sum(_medians_differ(machine, slowdown, 5 if against else 10) for _ in found)
    return f"{dict(verdicts)}, {red} of {RUNS} runs red; two medians fail {peer}"


def simulation(folder):
    for against, loss in ((None, 20), ("main", 10)):
        for scale in (0.012, 0.03, 0.1)[: 2 if against else 3]:
            for planted in (0, loss):
                setting = f"{'paired' if against else 'stored'}, scale {scale}, loss {planted}%"
                yield f"{setting}: {_row(folder, against, scale, planted)}"


BENCHMARKS = (simulation,)
