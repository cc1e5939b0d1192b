"""The virtual GPU beside the real one, on the same tests: operators, syncs, peaks and kernels."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import torch

from pytest_devperf import TARGETS

from ..hardware import SKIPPED
from .project import copy_cases

UNTIMED = "--devperf-checks=no-time,no-mean,no-leak,no-launch"


def cases_of(folder, name, *arguments):
    record = folder / f"{name}.json"
    options = "-q", "--devperf-allow=new", "-k", "not sharded", f"--devperf-json={record.name}"
    subprocess.run([sys.executable, "-m", "pytest", *options, *arguments], cwd=folder)
    return {case["id"]: case for case in json.loads(record.read_text())["cases"]}


def figures_of(case):
    description = case["measurement"]["description"]
    syncs = description["observations"]["metrics"].get("syncs", {}).get("count")
    figures = {"operators": case["counts"]["operators"], "syncs": syncs}
    figures["peak"] = case["peak_memory_bytes"]
    for kernel in case.get("kernels", ()):
        figures[f"{kernel['name']} registers"] = kernel["registers"]
        figures[f"{kernel['name']} shared bytes"] = kernel["shared_bytes"]
    return figures


def comparison(virtual, real):
    """A line for each case, with each figure as virtual/real, and then the totals."""
    equal = 0
    total = 0
    for id, case in real.items():
        if not (case.get("counts") and virtual.get(id, {}).get("counts")):
            yield f"{id}: not counted: {virtual.get(id, {}).get('reason')} / {case['reason']}"
            continue
        ours = figures_of(virtual[id])
        theirs = figures_of(case)
        names = list(theirs | ours)
        equal += sum(ours.get(name) == theirs.get(name) for name in names)
        total += len(names)
        yield f"{id}: " + ", ".join(f"{name} {ours.get(name)}/{theirs.get(name)}" for name in names)
    yield f"{equal} of {total} figures are equal"


def target_at_hand():
    """The one that is most like the real GPU."""
    if not torch.cuda.is_available():
        sys.exit(SKIPPED)
    model = torch.cuda.get_device_name()
    capability = torch.cuda.get_device_capability()
    alike = [target for target in TARGETS.values() if target.capability == capability]
    if not alike:
        sys.exit(f"no target has the capability of the {model}")
    return next((each for each in alike if each.model == model), alike[0])


def main(out):
    target = target_at_hand()
    folder = out / "virtual_and_real"
    shutil.copytree("examples/gpt", folder, dirs_exist_ok=True)
    copy_cases(folder, "library.py", "test_kernels.py")
    virtual = cases_of(folder, "virtual", f"--devperf-target={target.name}")
    real = cases_of(folder, "real", "--devperf", UNTIMED)
    print(f"{target.name} / {torch.cuda.get_device_name()}", *comparison(virtual, real), sep="\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
