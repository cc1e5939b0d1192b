"""Starting the base's process at once, so that it imports torch while this process does."""

import contextlib
import os
import queue
import sys

import pytest

from ...workers.process import Process, inherited_environment
from ...workers.protocol import WORKER_PLUGIN, Preload, Ready

_PROCESS = pytest.StashKey[Process]()


def start_base_early(config: pytest.Config) -> None:
    option = config.getoption
    try:
        against = option("devperf_against") or config.getini("devperf_against")
        python = option("devperf_against_python") or config.getini("devperf_against_python")
    except (TypeError, ValueError):  # reading the settings will explain it
        return
    controller = option("numprocesses", None) and not hasattr(config, "workerinput")
    serving = config.pluginmanager.has_plugin(WORKER_PLUGIN)
    if not against or python or controller or serving or option("collectonly"):
        return
    folder = config.invocation_params.dir
    process = Process(sys.executable, folder, inherited_environment(), 0, queue.Queue())
    config.add_cleanup(process.stop)
    config.stash[_PROCESS] = process
    process.send(Preload(tuple(map(os.path.abspath, sys.path))))


def started_base(config: pytest.Config, timeout: float) -> Process | None:
    """The process, if it is fit to become the base. A fault will show again in a new one."""
    if process := config.stash.get(_PROCESS, None):
        with contextlib.suppress(queue.Empty):
            if isinstance(process.inbox.get(timeout=timeout)[1], Ready):
                return process
        process.stop()
    return None
