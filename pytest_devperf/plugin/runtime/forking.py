"""This run's fork server."""

import os

import pytest

from ...runner.workers.forks import ForkServer
from ...runner.workers.process import inherited_environment
from ...runner.workers.protocol import WORKER_PLUGIN
from .environment import initial_environment

_SERVER = pytest.StashKey[ForkServer]()


def fork_server(config: pytest.Config) -> ForkServer:
    if _SERVER not in config.stash:
        environment = inherited_environment(initial_environment(config))
        config.stash[_SERVER] = ForkServer(config.invocation_params.dir, environment)
        config.add_cleanup(config.stash[_SERVER].close)
    return config.stash[_SERVER]


def start_early(config: pytest.Config) -> None:
    """It imports torch while this process does, which adds nothing to the wait."""
    option = config.getoption
    shared = option("numprocesses", None) or hasattr(config, "workerinput")
    serving = config.pluginmanager.has_plugin(WORKER_PLUGIN) or "TORCHELASTIC_RUN_ID" in os.environ
    one_core = hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) == 1
    is_in_the_way = shared or serving or one_core or option("collectonly")
    target = str(option("devperf_target") or "").strip().lower()
    if target and (target != "cpu" or not option("devperf_against")):
        return
    if not (is_in_the_way or option("devperf_spawn")):
        fork_server(config).start()
