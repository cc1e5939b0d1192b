"""Running the user's build command in the base's checkout."""

import os
from pathlib import Path
from subprocess import DEVNULL, STDOUT, Popen, TimeoutExpired
from typing import Any

from ..errors import InputError
from .janitor import KILL_GROUP, janitor
from .process import kill_tree

BUILD_SECONDS = 3600


def build(command: str, folder: Path, python: str, log: Path) -> None:
    """Run it with the base's environment first on the PATH, for its `python` and `pip`."""
    path = os.pathsep.join([str(Path(python).parent), os.environ.get("PATH", "")])
    place: Any = {"cwd": folder, "env": {**os.environ, "PATH": path}, "start_new_session": True}
    with log.open("wb") as output:
        child = Popen(command, shell=True, stdin=DEVNULL, stdout=output, stderr=STDOUT, **place)
    try:
        with janitor(KILL_GROUP, child.pid):
            code = child.wait(BUILD_SECONDS)
        ending = f"failed with exit code {code}" if code else ""
    except TimeoutExpired:
        ending = f"didn't finish in {BUILD_SECONDS} s"
    finally:
        kill_tree(child)
        child.wait()
    if ending:
        tail = log.read_text(encoding="utf-8", errors="replace")[-3000:].strip()
        raise InputError(f"{command!r} {ending} in the base's checkout. Its last output:\n{tail}")
