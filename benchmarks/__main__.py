"""Precision and costs, each beside a peer. Name some to run only those. Run nothing meanwhile."""

from . import costs, hunts, ranks, references, scale, simulation, streams, tuning, waits
from .choosing import run_chosen

MODULES = costs, hunts, ranks, references, scale, simulation, streams, tuning, waits
ALL = {b.__name__: b for module in MODULES for b in module.BENCHMARKS}

run_chosen(ALL)
