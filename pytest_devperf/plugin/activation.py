"""Switching the plugin on: which small plugins a measuring process gets."""

import pytest

from .judging import Judging
from .reporting import Reporting
from .runtime import Runtime
from .sides import Sides
from .stale import StaleEntries
from .workload_items import Workloads

WORKER_PLUGIN = "devperf-worker"


def activate(config: pytest.Config) -> None:
    manager = config.pluginmanager
    runtime = Runtime.of(config)
    manager.register(Workloads(runtime), "devperf-workloads")
    if manager.has_plugin(WORKER_PLUGIN):  # it measures what its parent asks for, and no more
        return
    sides, stale = Sides(runtime), StaleEntries(config)
    judging = Judging(runtime, sides)
    manager.register(sides, "devperf-sides")
    manager.register(stale, "devperf-stale")
    manager.register(judging, "devperf-judging")
    if not hasattr(config, "workerinput"):  # under xdist, only the controller reports
        manager.register(Reporting(runtime, sides, stale, judging.store), "devperf-reporting")
