"""Measure false alarms, catches and time. Run nothing else on the machine meanwhile."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from .changes import change_table
from .noise import noise_table
from .plans import PLANS
from .project import Project
from .replay import replayed
from .steps import step_table
from .tables import print_tables


def measured(plans, device, rounds, save):
    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder), device)
        for run in (run for plan in plans for run in PLANS[plan](project, rounds)):
            failed, cases = run["verdicts"].count("regressed"), len(run["cases"])
            print(
                f"{run['tool']}: {failed}/{cases} failed, {run['seconds']:.0f} s", file=sys.stderr
            )
            if save:
                with save.open("a") as file:
                    print(json.dumps(run), file=file)
            yield run


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("--plan", action="append", choices=PLANS, help="default: all")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--save", type=Path, metavar="FILE", help="append every run's samples")
    parser.add_argument("--replay", type=Path, metavar="FILE", help="judge saved samples again")
    options = parser.parse_args()
    if options.replay:
        runs = replayed(map(json.loads, options.replay.read_text().splitlines()))
    else:
        runs = measured(
            options.plan or [p for p in PLANS if p != "gpu"],
            options.device,
            options.rounds,
            options.save,
        )
    runs = list(runs)
    if recordings := [run for run in runs if run["tool"] == "recording"]:
        print(*noise_table(recordings), "", sep="\n")
    if planted := [run for run in runs if "applied" not in run and run not in recordings]:
        print_tables(planted)
    steady = [run for run in planted if run["tool"] == "stored at 5%" and not run["cases"][0][1]]
    if steady:
        print("", *step_table([run["record"] for run in steady]), sep="\n")
    if real := [run for run in runs if "applied" in run]:
        print("", *change_table(real), sep="\n")


main()
