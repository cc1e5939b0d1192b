"""Running pytest on a target, and editing a project between runs."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

CASES = Path(__file__).with_name("cases")


class Change(NamedTuple):
    name: str
    file: str
    old: str
    new: str
    tests: str = ""  # for -k


def copy_cases(folder, *names):
    for name in names:
        shutil.copy(CASES / name, folder)


def gate(folder, targets, *arguments, **variables):
    """Returns the record's cases."""
    record = folder / "run.json"
    record.unlink(missing_ok=True)
    shutil.rmtree(folder / "__pycache__", ignore_errors=True)  # an edit may keep a file's size
    command = [sys.executable, "-m", "pytest", "-q", f"--devperf-target={targets}", *arguments]
    environment = os.environ | variables
    done = subprocess.run(
        [*command, f"--devperf-json={record}"], cwd=folder, env=environment, capture_output=True
    )
    if not record.exists():
        sys.exit((done.stdout + done.stderr).decode())
    return json.loads(record.read_text())["cases"]


@contextlib.contextmanager
def applied(folder, change):
    path = folder / change.file
    before = path.read_text()
    assert change.old in before, change.name
    path.write_text(before.replace(change.old, change.new))
    try:
        yield
    finally:
        path.write_text(before)


def failures(cases):
    return [case for case in cases if case["verdict"] not in ("pass", "improved")]


def judged(folder, targets, harmful, harmless):
    """Lines on each change, and then the totals."""
    gate(folder, targets, "--devperf-update")
    failed = {}
    for change in (*harmful, *harmless):
        with applied(folder, change):
            failed[change] = failures(gate(folder, targets, "-k", change.tests))
        first_lines = [" / ".join(case["reason"].split("; ")[:2]) for case in failed[change][:1]]
        yield f"{change.name}: {first_lines[0] if first_lines else 'passes'}"
    for kind, changes in (("harmful", harmful), ("harmless", harmless)):
        verdicts = [{case["verdict"] for case in failed[change]} for change in changes]
        regressed = sum("regressed" in each for each in verdicts)
        red = sum(map(bool, verdicts))
        yield f"of {len(changes)} {kind} changes, {red} fail, {regressed} as regressed"
