"""Check that the gate works on this machine, and say which tolerance it supports."""

import argparse
import json
import platform
from importlib import metadata
from pathlib import Path

from ...errors import InputError, blaming
from ...records.files.writing import write_atomically
from ...runner.workers.janitor import scratch_folder
from ...units import parse_seconds
from .. import arguments
from .examination import Examination


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", metavar="NAME", help="default: the one that pytest would use")
    parser.add_argument("--timeout", default="45", metavar="SECONDS", help="for each check")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the findings too")


def run(options: argparse.Namespace) -> int:
    with blaming("--timeout"):
        timeout = parse_seconds(options.timeout)
    named = (options.device or "").strip().lower()
    if "," in named or named == "all":
        raise InputError("--device: the doctor checks one device at a time; name one, as in cuda:0")
    if options.json:
        arguments.check_output("--json", options.json, [])
    versions = {name: metadata.version(name) for name in ("pytest-devperf", "torch", "pytest")}
    versions |= {"Python": platform.python_version(), "on": platform.platform(terse=True)}
    checks: list[dict[str, str]] = []
    with scratch_folder() as folder:
        examination = Examination(folder, options.device, timeout)
        for check in examination.checks():
            if not checks:
                print(", ".join(map(" ".join, versions.items())), examination.device, sep="\n")
            checks.append({"name": check.name, "outcome": check.outcome, "detail": check.detail})
            detail = check.detail.replace("\n", "\n" + " " * 19)
            print(f"  {check.name:<8} {check.outcome:<7} {detail}", flush=True)
    tolerance = examination.tolerance_pct
    if tolerance:
        print(f"With stored baselines this runner supports --devperf-tolerance={tolerance:g}.")
    if examination.advice:
        print("To improve it:", *examination.advice, sep="\n  - ")
    if options.json:
        found = {"versions": versions, "device": examination.device, "checks": checks}
        rest = {"tolerance_pct": tolerance, "advice": examination.advice}
        write_atomically(options.json, [json.dumps(found | rest, indent=1), "\n"])
    return int(any(check["outcome"] == "failed" for check in checks))
