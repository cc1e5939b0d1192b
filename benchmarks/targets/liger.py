"""Liger-Kernel, unchanged: on three targets, and from release to release."""

import functools
import itertools
import subprocess
import sys
import time

from .project import copy_cases, failures, gate

TARGETS = "h100,l4,mi300x"
RELEASES = "0.6.2", "0.6.3", "0.6.4", "0.6.5", "0.7.0", *(f"0.8.{n}" for n in range(8))


def installed(folder, release):
    site = folder / release / "site-packages"
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", f"--target={site}"]
    subprocess.run([*pip, f"liger-kernel=={release}"], check=True, capture_output=True)
    return {"PYTHONPATH": str(site)}


def run(folder):
    copy_cases(folder, "test_liger.py")
    site = installed(folder, RELEASES[-1])
    caches = {"DEVPERF_CACHE_DIR": str(folder / "own"), "TRITON_CACHE_DIR": str(folder / "triton")}
    run_all = functools.partial(gate, folder, TARGETS, "test_liger.py", **site, **caches)
    run_all("-k", "nothing")  # which builds the virtual GPU
    seconds = []
    for arguments in (["--devperf-update"], []):
        start = time.perf_counter()
        cases = run_all(*arguments)
        seconds.append(time.perf_counter() - start)
    for case in failures(cases):
        yield f"{case['id']}: {case['verdict']}: {case['reason']:.300}"
    kernels = sum(len(case["kernels"]) for case in cases)
    yield f"{len(cases) - len(failures(cases))} of {len(cases)} cases pass, with {kernels} kernels"
    first, cached = (each / kernels for each in seconds)
    yield f"the whole run takes {first:.2f} s a kernel at first, and {cached:.2f} s from the cache"


def run_releases(folder):
    copy_cases(folder, "test_liger.py")
    gate(folder, "h100", "test_liger.py", "--devperf-update", **installed(folder, RELEASES[0]))
    for old, new in itertools.pairwise(RELEASES):
        cases = gate(folder, "h100", "test_liger.py", "--devperf-update", **installed(folder, new))
        judged = [case for case in cases if case["verdict"] != "new"]
        yield f"{old} to {new}: {len(failures(judged))} of {len(judged)} fail"
        for case in failures(judged):
            yield f"  {case['id'].partition('[')[2]}: {case['reason']:.420}"
