"""All that needs a GPU, in under ten minutes. Each step's output is saved as soon as it ends."""

import argparse
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PYTEST = "pytest -q -rs -p no:cacheprovider"
TORCHRUN = "torch.distributed.run --standalone --nproc-per-node"
ON_RANKS = "pytest -q -rs --devperf tests/perf -k allreduce"
# Arguments of `python -m`. These time nothing that is kept, so they share the GPU.
TOGETHER = {
    **{path.stem: f"{PYTEST} {path}" for path in sorted(Path("tests/device").glob("test_*.py"))},
    "kernel_library": f"{PYTEST} examples/kernel_library",
    "script": f"{PYTEST} examples/kernel_library --devperf -k bench "
    "--devperf-script=examples/kernel_library/bench_swiglu.py",
    "llm_suite": f"{PYTEST} --devperf-suite=llm benchmarks",
    "two_ranks": ON_RANKS,
    "torchrun": f"{TORCHRUN}=2 -m {ON_RANKS}",
}
ALONE = {
    "timers": "benchmarks gpu_timers gpu_limit",
    "doctor": "pytest_devperf doctor --json={out}/doctor.json",
    "baselines": f"{PYTEST} tests/perf --devperf-update --devperf-baselines={{out}}/baselines",
    "accuracy": "benchmarks.accuracy --device={device} --plan=gpu --rounds=1 "
    "--save={out}/runs.jsonl",
}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hardware", description=__doc__)
    parser.add_argument("out", type=Path, help="the folder for the figures")
    parser.add_argument("--seconds", type=float, default=570, help="for all the steps")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"], help="of the plan")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + options.seconds

    def step(name, line, share):
        """It may take this share of the time that is left."""
        start, words = time.monotonic(), [word.format(**vars(options)) for word in line.split()]
        with (options.out / f"{name}.txt").open("w") as log:
            streams = {"stdout": log, "stderr": log, "start_new_session": True}
            child = subprocess.Popen([sys.executable, "-m", *words], **streams)
        try:
            outcome = "failed" if child.wait(max(share * (deadline - start), 0)) else "ok"
        except subprocess.TimeoutExpired:
            os.killpg(child.pid, signal.SIGKILL)
            outcome = "out of time"
        print(f"{name}: {outcome} after {time.monotonic() - start:.0f} s", flush=True)
        return outcome

    with ThreadPoolExecutor(len(TOGETHER)) as pool:
        outcomes = list(pool.map(lambda item: step(*item, share=0.3), TOGETHER.items()))
    outcomes += [
        step(name, line, 1 if name == "accuracy" else 0.25) for name, line in ALONE.items()
    ]
    sys.exit(set(outcomes) != {"ok"})


main()
