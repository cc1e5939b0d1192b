"""The benchmarks are run by hand, so a change to the plugin could break one unnoticed."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("module", ["", ".accuracy", ".hardware", ".releases", ".targets"])
def test_it_starts(module):
    root = Path(__file__).parents[2]
    done = subprocess.run(
        [sys.executable, "-m", f"benchmarks{module}", "--help"], cwd=root, capture_output=True
    )
    assert b"usage:" in done.stdout or b"choose from: " in done.stderr
    assert b"Traceback" not in done.stderr


@pytest.mark.parametrize(
    ("body", "outcome"),
    [("pytest.skip()", "skipped"), ("assert pytest", "ok"), ("assert not pytest", "failed")],
)
def test_a_step_on_hardware_that_only_skipped_says_so(pytester, body, outcome):
    pytester.makepyfile(f"import pytest\ndef test_a(): pytest.skip()\ndef test_b(): {body}")
    code = pytester.runpytest("--junitxml=step.xml").ret
    hardware = runpy.run_path(Path(__file__).parents[2] / "benchmarks/hardware.py")
    assert hardware["outcome_of"](code, pytester.path / "step.xml") == outcome
