"""The start of a worker process: it reads its `Start` message, and becomes a pytest run."""

import os
import sys
import tempfile
from pathlib import Path

import pytest

from ...runner import landlock
from ...runner.base.redirection import Redirection
from ...runner.workers.process import TEARDOWN_SECONDS
from ...runner.workers.protocol import PROTOCOL_VERSION, Start
from .channel import Channel
from .shutdown import Shutdown


def main(controllers_version: int) -> None:
    if controllers_version != PROTOCOL_VERSION:
        sys.exit("Its pytest-devperf is another release; install the same in both environments")
    shutdown = Shutdown()
    try:
        code = _run(Channel(shutdown), shutdown)
    except KeyboardInterrupt:  # before pytest had started
        code = pytest.ExitCode.INTERRUPTED
    shutdown.exit(code)


def _run(channel: Channel, shutdown: Shutdown) -> int:
    start = channel.receive()
    assert isinstance(start, Start)
    shutdown.patience = max(start.settings["timeout"], TEARDOWN_SECONDS)
    os.chdir(start.folder)
    os.environ.update(start.variables)
    sys.path[:] = [*start.path, *(sys.path if start.own_environment else ())]
    redirection = None
    if start.side:
        redirection = Redirection(start.side)
        redirection.install()
        _move(start, redirection)
    if start.side and start.side.is_confined:
        os.environ["TMPDIR"] = start.home
        tempfile.tempdir = None  # a fork has its server's
        landlock.confine(start.side.own_folders, allow_adding=True)

    from .setup import WorkerSetup  # which imports torch

    cache = Path(start.home, f"cache{start.rank}")
    own = [f"--rootdir={start.rootdir}", f"--override-ini=cache_dir={cache}"]
    # A fork may have imported a plugin's package already, as transformers does with anyio.
    own.append("-Wignore:Module already imported:pytest.PytestAssertRewriteWarning")
    if start.settings["target"]:  # it is needed before the settings can be handed over
        own.append(f"--devperf-target={start.settings['target']}")
    end = start.arguments.index("--") if "--" in start.arguments else len(start.arguments)
    arguments = [*start.arguments[:end], *own, *start.arguments[end:]]
    return pytest.main(arguments, plugins=[WorkerSetup(channel, start, redirection), shutdown])


def _move(start: Start, redirection: Redirection) -> None:
    """Point the run's paths at the base's checkout."""

    def moved(argument: str) -> str:
        is_option = argument.startswith("-")
        option, equals, value = argument.partition("=") if is_option else ("", "", argument)
        path, colons, names = value.partition("::")
        return option + equals + redirection.moved(path) + colons + names

    start.arguments = tuple(map(moved, start.arguments))
    start.rootdir = redirection.moved(start.rootdir)
    Path(start.rootdir).mkdir(parents=True, exist_ok=True)
    start.files = tuple(map(redirection.moved, start.files))
    start.settings["script"] = list(map(redirection.moved, start.settings["script"]))
    start.searched = tuple(map(redirection.moved, start.searched))
