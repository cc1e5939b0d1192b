"""The start of a worker process: it reads its `Start` message, and becomes a pytest run."""

import contextlib
import os
import sys
from pathlib import Path

import pytest

from ...workers.protocol import PROTOCOL_VERSION, Start
from ..redirection import Redirection
from .channel import Channel


def main(controllers_version: int) -> None:
    if controllers_version != PROTOCOL_VERSION:
        sys.exit("Its pytest-devperf is another release; install the same in both environments")
    channel = Channel()
    start = channel.receive()
    assert isinstance(start, Start)
    os.chdir(start.folder)
    os.environ.update(start.variables)
    sys.path[:] = [*start.path, *(sys.path if start.own_environment else ())]
    redirection = None
    if start.side:
        redirection = Redirection(start.side)
        redirection.install()
        _move(start, redirection)

    from .setup import WorkerSetup  # which imports torch

    cache = Path(start.home, f"cache{start.rank}")
    own = [f"--rootdir={start.rootdir}", f"--override-ini=cache_dir={cache}"]
    # A fork may have imported a plugin's package already, as transformers does with anyio.
    own.append("-Wignore:Module already imported:pytest.PytestAssertRewriteWarning")
    end = start.arguments.index("--") if "--" in start.arguments else len(start.arguments)
    arguments = [*start.arguments[:end], *own, *start.arguments[end:]]
    code = pytest.main(arguments, plugins=[WorkerSetup(channel, start, redirection)])
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(int(code))  # unloading torch takes half a second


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
