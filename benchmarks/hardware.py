"""All that needs a GPU, in under ten minutes and with no network. The most valuable comes first."""

import argparse
import os
import signal
import site
import subprocess
import sys
import tempfile
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

SKIPPED = 77  # the exit code of a step that has nothing to run on
PYTEST = "pytest -q -rs -p no:cacheprovider --junitxml={out}/{name}.xml"
# For steps that share the machine, which no stored baseline may judge.
UNJUDGED = "--devperf-baselines={out}/none --devperf-allow=new,skipped"
ON_RANKS = f"{PYTEST} tests/perf -k allreduce {UNJUDGED}"
DEVICE_TESTS = sorted(Path("tests/devices/contract").glob("test_*.py"))
# Each round has its seconds, and arguments of `python -m`. Steps that time nothing share a round.
ROUNDS = [
    (60, {"timers": "benchmarks.gpu"}),
    (60, {"prediction": "benchmarks.prediction.this_gpu {out}"}),
    (
        170,
        {
            **{path.stem: f"{PYTEST} {path} -k {{device}}" for path in DEVICE_TESTS},
            "virtual_and_real": "benchmarks.targets.real {out}",
            "kernel_library": f"{PYTEST} examples/kernel_library",
            "script": f"{PYTEST} examples/kernel_library -k bench {UNJUDGED} "
            "--devperf-script=examples/kernel_library/bench_swiglu.py",
            "two_ranks": ON_RANKS,
            "torchrun": f"torch.distributed.run --standalone --nproc-per-node=2 -m {ON_RANKS}",
        },
    ),
    (
        100,
        {
            "baselines": f"{PYTEST} tests/perf --devperf-update --devperf-processes=3 "
            "-k not(allreduce) --devperf-baselines={out}/baselines"
        },
    ),
    (
        110,
        {
            "accuracy": "benchmarks.accuracy --device={device} --plan=gpu --rounds=1 "
            "--save={out}/runs.jsonl"
        },
    ),
    (
        70,
        {
            "doctor": "pytest_devperf doctor --json={out}/doctor.json",
            "llm_suite": f"{PYTEST} --devperf-suite=llm {UNJUDGED} docs",
        },
    ),
]


def install(folder, wheels):
    """A new environment that sees this Python's packages, and adds only what they lack."""
    pips = sorted(wheels.glob("pip-*.whl"))
    if not pips:
        sys.exit(f"{wheels} has no wheels. Run `make wheels` where there is a network, and copy it")
    venv.create(folder, symlinks=True)
    [packages] = folder.glob("lib/python*/site-packages")
    own = [path for path in (*site.getsitepackages(), *sys.path) if path.endswith("-packages")]
    lines = (f"import site; site.addsitedir({path!r})\n" for path in dict.fromkeys(own))
    (packages / "machine.pth").write_text("".join(lines))
    python = folder / "bin/python"
    options = "--quiet", "--no-index", f"--find-links={wheels}", "--editable=."
    if subprocess.run([python, pips[-1] / "pip", "install", *options]).returncode:
        sys.exit(f"{sys.executable} must have torch and numpy. Name another with PYTHON=")
    return python


def run_step(python, name, line, seconds, options):
    start = time.monotonic()
    words = [word.format(name=name, **vars(options)) for word in line.split()]
    report = options.out / f"{name}.xml"
    report.unlink(missing_ok=True)
    with (options.out / f"{name}.txt").open("w") as log:
        streams = {"stdout": log, "stderr": log, "start_new_session": True}
        child = subprocess.Popen([python, "-m", *words], **streams)
    try:
        outcome = outcome_of(child.wait(seconds), report)
    except subprocess.TimeoutExpired:
        stop(child)
        outcome = "out of time"
    print(f"{name}: {outcome} after {time.monotonic() - start:.0f} s", flush=True)
    return outcome


def stop(child):
    """Interrupt first, so that pytest still prints the failures that it has seen."""
    os.killpg(child.pid, signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        child.wait(5)
    with suppress(ProcessLookupError):
        os.killpg(child.pid, signal.SIGKILL)


def outcome_of(code, report):
    if report.exists():
        [suite] = ElementTree.parse(report).getroot()
        if suite.get("tests") == suite.get("skipped") and code in (0, 5):  # 5: no test was selected
            return "skipped"
    return {0: "ok", SKIPPED: "skipped"}.get(code, "failed")


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hardware", description=__doc__)
    parser.add_argument("out", type=Path, help="the folder for the figures")
    parser.add_argument("--wheels", type=Path, default="wheels", help="from `make wheels`")
    parser.add_argument("--seconds", type=float, default=570, help="for all the steps")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"], help="to rehearse")
    parser.add_argument("--only", nargs="+", metavar="STEP", help="run only these")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + options.seconds
    outcomes = []
    with tempfile.TemporaryDirectory() as scratch:
        python = install(Path(scratch), options.wheels)
        rounds = [(share, chosen(steps, options.only)) for share, steps in ROUNDS]
        rounds = [(share, steps) for share, steps in rounds if steps]
        for index, (share, steps) in enumerate(rounds):
            # What an earlier round has left over goes to the later ones.
            seconds = (deadline - time.monotonic()) * share / sum(s for s, _ in rounds[index:])
            with ThreadPoolExecutor(len(steps)) as pool:
                running = [pool.submit(run_step, python, *s, seconds, options) for s in steps]
            outcomes += [each.result() for each in running]
    sys.exit("ok" not in outcomes or not set(outcomes) <= {"ok", "skipped"})


def chosen(steps, names):
    return [(name, line) for name, line in steps.items() if not names or name in names]


if __name__ == "__main__":
    main()
