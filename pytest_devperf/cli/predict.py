"""Predict a training script's step time and memory on GPUs, with no GPU and no test."""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..errors import InputError, blaming
from ..records.result import Result
from ..records.targets import CPU, TARGETS
from ..reports import record
from ..reports.forecast import forecast_lines
from ..runner.settings import parsers
from ..units import OUTPUT_SHOWN


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--target", default="h100", metavar="LIST", help="default: h100")
    parser.add_argument("--group", metavar="N", help="run it as under torchrun, with N ranks")
    parser.add_argument("--step", default="3", metavar="N", help="the step to count. Default: 3")
    parser.add_argument("--timeout", metavar="SECONDS", help="to wait for a step. Default: 120")
    parser.add_argument("script", type=Path)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="the script's own")


def run(options: argparse.Namespace) -> int:
    with blaming("--target"):
        targets = parsers.targets(options.target).split(",")
    if CPU in targets:
        raise InputError(f"--target: only a GPU has a prediction, such as {', '.join(TARGETS)}")
    if options.script.suffix != ".py" or not options.script.is_file():
        raise InputError(f"{options.script} is no Python file; name the training script")
    results = [result for target in targets for result in _results(target, options)]
    print(*forecast_lines(f"{options.script}, step {options.step}", results), sep="\n")
    return 0 if all(result.predicted for result in results) else 1


def _results(target: str, options: argparse.Namespace) -> Sequence[Result]:
    """It is an ordinary run of the gate, with no baselines."""
    print(f"devperf: running {options.script} on a virtual {target}", file=sys.stderr, flush=True)
    with tempfile.TemporaryDirectory(prefix="devperf-") as folder:
        path = Path(folder, "run.json")
        own = f"--devperf-json={path}", f"--devperf-baselines={folder}/baselines"
        command = [sys.executable, "-m", "pytest", *_arguments(target, options), *own]
        variables = os.environ | {"PYTEST_ADDOPTS": ""}
        done = subprocess.run(
            command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, check=False
        )
        if path.exists():
            return record.read(path).results
    said = (done.stderr or done.stdout).decode(errors="replace").strip()
    raise InputError(
        said[-OUTPUT_SHOWN:].removeprefix("ERROR: ").replace("--devperf-script-", "--")
    )


def _arguments(target: str, options: argparse.Namespace) -> Iterator[str]:
    yield from ("-q", "-c", os.devnull, "--rootdir=.", "-p", "no:cacheprovider", "--tb=no")
    if target in TARGETS:  # or else a conftest must define it
        yield "--noconftest"
    yield from (f"--devperf-target={target}", f"--devperf-script={options.script}")
    yield f"--devperf-script-step={options.step}"
    if options.arguments:
        yield f"--devperf-script-args={shlex.join(options.arguments)}"
    if options.group:
        yield f"--devperf-script-group={options.group}"
    if options.timeout:
        yield f"--devperf-timeout={options.timeout}"
