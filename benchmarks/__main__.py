"""Precision and costs, each beside a peer. Name some to run only those. Run nothing meanwhile."""

import sys
import tempfile
from pathlib import Path

from . import costs, hunts, ranks, references, scale, simulation, streams, tuning, waits

MODULES = costs, hunts, ranks, references, scale, simulation, streams, tuning, waits
ALL = {b.__name__: b for module in MODULES for b in module.BENCHMARKS}

if unknown := set(sys.argv[1:]) - ALL.keys():
    sys.exit(f"unknown benchmark {min(unknown)!r}; choose from: {', '.join(ALL)}")
for name in sys.argv[1:] or ALL:
    with tempfile.TemporaryDirectory() as scratch:
        for line in ALL[name](Path(scratch)):
            print(f"{name}: {line}", flush=True)
