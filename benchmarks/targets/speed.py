"""How long counting takes, beside torch's own way to count a step without a GPU."""

import time

from .project import copy_cases, gate


def run(folder):
    copy_cases(folder, "test_speed.py")
    times = folder / "times.txt"
    for name in ("step", "generation"):
        gate(folder, "h100", "-k", name, "--devperf-keep=times.txt")
        yield times.read_text()
    start = time.perf_counter()
    cases = gate(folder, "h100", "-k", "trivial", "--devperf-update")
    yield f"{len(cases):,} trivial cases: {time.perf_counter() - start:.0f} s"
