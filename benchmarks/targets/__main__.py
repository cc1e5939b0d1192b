"""GPU targets: their cost, their accuracy and their verdicts. Run nothing else meanwhile."""

import sys
import tempfile
from pathlib import Path

from . import kernel_changes, liger, model_changes, models, peaks

ALL = {
    "models": models.run,
    "peaks": peaks.run,
    "model-changes": model_changes.run,
    "kernel-changes": kernel_changes.run,
    "liger": liger.run,
    "liger-releases": liger.run_releases,
}

if unknown := set(sys.argv[1:]) - ALL.keys():
    sys.exit(f"unknown benchmark {min(unknown)!r}; choose from: {', '.join(ALL)}")
for name in sys.argv[1:] or ALL:
    with tempfile.TemporaryDirectory() as scratch:
        for line in ALL[name](Path(scratch)):
            print(f"{name}: {line}", flush=True)
