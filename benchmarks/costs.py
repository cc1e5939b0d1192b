"""The precision and the costs of measuring on one device."""

import json
import statistics
import subprocess
import time
from pathlib import Path

from pytest_devperf.calls.global_state import threads_set
from pytest_devperf.devices import open_device
from pytest_devperf.timing.peaks import memory_peak

from .runs import cases, pytest

HERE = Path(__file__).parent.resolve()


SPIN = """
import pytest
from time import perf_counter

def spin(seconds):
    end = perf_counter() + seconds
    while perf_counter() < end:
        pass

@pytest.mark.parametrize("microseconds", [20, 200, 2000, 20000])
def test_spin(devperf, microseconds):
    devperf(spin, microseconds / 1e6)
"""


def spin(folder):
    for case, length in zip(cases(folder, SPIN), (20, 200, 2000, 20000), strict=True):
        yield f"a spin of {length} us reads {case['row']['Avg latency(us)'] / length:.4f} of that"


def limit(folder):
    # -fno-builtin keeps the copy a loop: memcpy would bypass the cache, which STREAM doesn't.
    flags = ["-O3", "-march=native", "-ffast-math", "-fno-builtin"]
    subprocess.run(["cc", *flags, HERE / "stream.c", "-o", folder / "stream"], check=True)
    ours, theirs = [], []
    for _ in range(7):
        with threads_set(1):
            ours.append(memory_peak(open_device("cpu", 1)).gbps)
        theirs.append(float(subprocess.check_output(folder / "stream")))
    ours, theirs = statistics.median(ours), statistics.median(theirs)
    yield f"the limit is {ours:.1f} GB/s, {ours / theirs:.3f} of a C loop's {theirs:.1f}"


def startup(folder):
    times = {"devperf": [], "no:devperf": []}
    for _ in range(40):
        for plugin, seconds in times.items():
            off = ["-p", plugin] if plugin.startswith("no:") else []
            seconds.append(pytest(folder, "def test_nothing(): pass", *off))
    extra = statistics.median(on - off for on, off in zip(*times.values(), strict=True))
    without = statistics.median(times["no:devperf"])
    yield f"an unmeasured pytest run takes {extra * 1e3:+.1f} ms, on {without * 1e3:.0f} ms without"


MEMORY = """
import json, os, threading, pytest

@pytest.mark.parametrize("index", range({count}))
def test_memory(devperf, index):
    devperf.configure(max_time=0.02)
    devperf.op(["add", "mul"][index % 2], [[64 << index % 5, 1024]] * 2, "float32")
    pages = int(open("/proc/self/statm").read().split()[1])
    figures = [pages * os.sysconf("SC_PAGE_SIZE") >> 20, len(os.listdir("/proc/self/fd")),
               threading.active_count()]
    with open("memory.jsonl", "a") as file:
        print(json.dumps(figures), file=file)
"""


def memory(folder, count=1000):
    pytest(folder, MEMORY.format(count=count), "--devperf")
    rows = [json.loads(line) for line in (folder / "memory.jsonl").read_text().splitlines()]
    for start in (0, count // 2, count - 100):
        size, files, threads = map(max, zip(*rows[start : start + 100], strict=True))
        yield f"cases {start + 1}-{start + 100}: {size} MiB, {files} open files, {threads} threads"


def perf(folder):
    start = time.perf_counter()
    done = subprocess.run(["make", "perf"], cwd=HERE.parent, capture_output=True)
    yield f"make perf takes {time.perf_counter() - start:.1f} s (exit code {done.returncode})"


STATE = """
import time, types, pytest, torch

def test_counter(devperf):
    x, state, untouched = torch.ones(4), types.SimpleNamespace(calls=0), types.ModuleType("m")
    untouched.calls = 0

    def count(x, state):
        state.calls += 1
        return x.neg()

    for name, counter in (("restored", state), ("left alone", untouched)):
        devperf.configure(name=name, cache="warm")
        devperf(count, x, counter)

@torch.no_grad()
@pytest.mark.parametrize("mode", ["eval", "train"])
def test_model(devperf, mode):
    layers = [torch.nn.Linear(4096, 4096) for _ in range(16)]
    model = torch.nn.Sequential(*layers, torch.nn.BatchNorm1d(4096)).train(mode == "train")
    devperf(model, torch.rand(2, 4096))
"""


def state(folder):
    restored, left_alone, *models = cases(folder, STATE)
    own, peer = (case["row"]["Avg latency(us)"] for case in (restored, left_alone))
    yield f"a call of {peer} us reads {own - peer:+.2f} us when a counter is restored"
    for case in models:
        blocks = case["measurement"]["readings"]["picoseconds"][0]
        ratio = statistics.median(block["elapsed"] / sum(block["samples"]) for block in blocks)
        yield f"sampling the 1 GiB {case['id'].partition('::')[2]} takes {ratio:.2f} of its calls"


FOOTPRINT = """
import resource, pytest, torch

def peak():
    with open("peak", "w") as file:
        file.write(str(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10))

@pytest.fixture
def model():
    yield torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(64)))
    peak()

@torch.no_grad()
def test_model(devperf, model):
    devperf(model, torch.rand(2, 2048))
"""


def footprint(folder):
    peaks = []
    for options in ((), ("--devperf-update", "--devperf-processes=1"), ("--devperf",)):
        pytest(folder, FOOTPRINT, *options)
        peaks.append(int((folder / "peak").read_text()))
    plain, recording, gating = peaks
    yield f"a model of 1 GiB needs {plain} MiB unmeasured"
    yield f"recording it takes {recording / plain:.3f} of that, and gating {gating / plain:.3f}"


BENCHMARKS = (spin, limit, startup, memory, perf, state, footprint)
