"""Running the benchmarks that the command line names, or all."""

import sys
import tempfile
from pathlib import Path


def run_chosen(benchmarks):
    if unknown := set(sys.argv[1:]) - benchmarks.keys():
        sys.exit(f"unknown benchmark {min(unknown)!r}; choose from: {', '.join(benchmarks)}")
    for name in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as scratch:
            for line in benchmarks[name](Path(scratch)):
                print(f"{name}: {line}", flush=True)
