"""The start of a worker process: it takes its briefing, and becomes a pytest run."""

import contextlib
import os
import sys
from pathlib import Path
from typing import Any

from .channel import PROTOCOL, Channel
from .imports import Redirection, preload


def main(parents_protocol: int) -> None:
    line = Channel()
    if parents_protocol != PROTOCOL:
        line.send(
            "fatal", message="its pytest-devperf is another release; install the same in both"
        )
        return
    briefing = line.receive()
    if briefing["do"] == "preload":
        sys.path[:] = briefing["path"]
        line.send("preloaded" if preload("torch") else "spoilt")
        briefing = line.receive()
    os.chdir(briefing["folder"])
    os.environ.update(briefing.get("variables", {}))
    sys.path[:] = briefing["path"] or [*briefing["project_path"], *sys.path]
    redirection = None
    if trees := briefing.get("trees"):
        redirection = Redirection(Path(trees[0]), Path(trees[1]), briefing["path"] is None)
        redirection.install()
        _move(briefing, redirection)

    import pytest

    from .setup import Worker

    worker = Worker(line, briefing, redirection)
    cache = Path(briefing["home"], f"cache{briefing['rank']}")
    own = [f"--rootdir={briefing['rootdir']}", f"--override-ini=cache_dir={cache}"]
    arguments = briefing["arguments"]
    end = arguments.index("--") if "--" in arguments else len(arguments)
    code = pytest.main([*arguments[:end], *own, *arguments[end:]], plugins=[worker])
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(int(code))  # unloading torch takes half a second


def _move(briefing: dict[str, Any], redirection: Redirection) -> None:
    """Point the run's paths at the base's checkout."""

    def moved(argument: str) -> str:
        option, equals, value = (
            argument.partition("=") if argument[:1] == "-" else ("", "", argument)
        )
        path, colons, names = value.partition("::")
        return option + equals + redirection.moved(path) + colons + names

    briefing["arguments"] = list(map(moved, briefing["arguments"]))
    briefing["rootdir"] = redirection.moved(briefing["rootdir"])
    Path(briefing["rootdir"]).mkdir(parents=True, exist_ok=True)
    briefing["files"] = list(map(redirection.moved, briefing["files"]))
    briefing["searched"] = list(map(redirection.moved, briefing["searched"]))
