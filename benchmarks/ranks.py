"""Collectives on 2 gloo ranks: agreement with a bare loop, cost per case, and accuracy."""

import json
import os
import statistics
import subprocess
import sys

from .accuracy.tables import share
from .runs import cases, pytest

SIZES = (1 << 10, 1 << 16, 1 << 20)

BARE = f"""
import json, os, statistics, sys, time, torch, torch.distributed as dist
torch.set_num_threads(1)
os.sched_setscheduler(0, getattr(os, sys.argv[1]), os.sched_param(0))
dist.init_process_group("gloo")
os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
figures = []
for size in {SIZES}:
    x, times = torch.zeros(size), []
    for _ in range(25):
        dist.barrier()
        start = time.perf_counter()
        for _ in range(10):
            dist.all_reduce(x)
        times.append((time.perf_counter() - start) / 10)
    figures.append(statistics.median(times) * 1e6)
if dist.get_rank() == 0:
    print(json.dumps(figures))
dist.barrier()
dist.destroy_process_group()
"""
OURS = f"""
import pytest

@pytest.mark.devperf(cache="warm")  # as the bare loop is
@pytest.mark.parametrize("size", {SIZES})
def test_it(devperf, size):
    devperf.op("allreduce", [[size]], "float32", group=2)
"""


def bare_loop(folder):
    (folder / "bare.py").write_text(BARE)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", "bare.py"]
    loopback = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    # The second is the policy that we give gloo's threads where cores are scarce.
    bare, ours = {"SCHED_OTHER": [], "SCHED_BATCH": []}, []
    for _ in range(5):
        for policy, launches in bare.items():
            output = subprocess.check_output([*torchrun, policy], cwd=folder, env=loopback)
            launches.append(json.loads(output))
        ours.append([case["row"]["Avg latency(us)"] for case in cases(folder, OURS)])
    for policy, launches in bare.items():
        for index, size in enumerate(SIZES):
            theirs = [launch[index] for launch in launches]
            own, middle = statistics.median(run[index] for run in ours), statistics.median(theirs)
            yield (
                f"allreduce of {size * 4 >> 10} KiB reads {own / middle:.2f} of the bare loop's "
                f"{middle:.0f} us under {policy}, which ranges from {min(theirs) / middle:.2f} to "
                f"{max(theirs) / middle:.2f} between launches"
            )


PLANTED = """
import os, time, pytest, torch, torch.distributed as dist

STRETCH = 1 / (1 - float(os.environ.get("LOSS", 0)) / 100)
CALLS = {{
    "allreduce": lambda x, y: dist.all_reduce(x),
    "broadcast": lambda x, y: dist.broadcast(x, 0),
    "alltoall": lambda x, y: dist.all_to_all_single(y, x),
    "reduce": lambda x, y: dist.reduce(x, 0),
}}

@pytest.mark.devperf(group=2)
@pytest.mark.parametrize("size", [{sizes}])
@pytest.mark.parametrize("kind", CALLS)
def test_it(devperf, kind, size):
    def slowed(x, y):
        start = time.perf_counter()
        CALLS[kind](x, y)
        end = start + (time.perf_counter() - start) * STRETCH
        while time.perf_counter() < end:
            pass

    devperf(slowed, torch.rand(size), torch.rand(size))
"""


def rank_cost(folder):
    sizes = ", ".join(str(4096 * (index + 1) ** 2) for index in range(25))
    one = pytest(folder, PLANTED.format(sizes=4096), "--devperf", "-k", "allreduce")
    hundred = pytest(folder, PLANTED.format(sizes=sizes), "--devperf")
    yield f"one case takes {one:.1f} s, and each of 99 more {(hundred - one) / 99:.2f} s"


def rank_accuracy(folder):
    source = PLANTED.format(sizes="1 << 14, 1 << 16, 1 << 18, 1 << 19, 1 << 20")
    pytest(folder, source, "--devperf-update")
    for loss, runs in ((0, 15), (20, 3)):
        environment = {**os.environ, "LOSS": str(loss)}
        verdicts = [
            c["verdict"] for _ in range(runs) for c in cases(folder, source, env=environment)
        ]
        failed, unclear = (
            share(verdicts.count(v), len(verdicts)) for v in ("regressed", "inconclusive")
        )
        yield f"with a loss of {loss}%: failed {failed}, inconclusive {unclear}"


BENCHMARKS = (bare_loop, rank_cost, rank_accuracy)
