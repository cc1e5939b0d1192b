"""The benchmarks are run by hand, so a change to the plugin could break one unnoticed."""

import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize("module", ["benchmarks", "benchmarks.accuracy", "benchmarks.releases"])
def test_it_starts(module):
    root = Path(__file__).parents[2]
    done = subprocess.run([sys.executable, "-m", module, "--help"], cwd=root, capture_output=True)
    assert b"usage:" in done.stdout or b"choose from: " in done.stderr
