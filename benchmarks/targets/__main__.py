"""GPU targets: their cost, their accuracy and their verdicts. Run nothing else meanwhile."""

from ..choosing import run_chosen
from . import kernel_changes, liger, model_changes, models, peaks, speed

ALL = {
    "models": models.run,
    "speed": speed.run,
    "peaks": peaks.run,
    "model-changes": model_changes.run,
    "kernel-changes": kernel_changes.run,
    "liger": liger.run,
    "liger-releases": liger.run_releases,
}

run_chosen(ALL)
