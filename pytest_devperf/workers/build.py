"""Running the user's build command in the base's checkout."""

import os
import sys
from pathlib import Path
from subprocess import PIPE, Popen, TimeoutExpired
from typing import Any

from ..errors import InputError
from .process import kill_tree

BUILD_SECONDS = 3600
# The command runs under this script, which kills the whole build if our end of its input closes.
_SUPERVISOR = """
import os, signal, subprocess, sys, threading
threading.Thread(target=lambda: os.read(0, 1) or os.killpg(0, signal.SIGKILL), daemon=True).start()
os._exit(subprocess.call(sys.argv[1], shell=True, stdin=subprocess.DEVNULL))
"""


def build(command: str, folder: Path, python: str, log: Path) -> None:
    """Run it with the base's environment first on the PATH, for its `python` and `pip`."""
    path = os.pathsep.join([str(Path(python).parent), os.environ.get("PATH", "")])
    place: Any = {"cwd": folder, "env": {**os.environ, "PATH": path}, "start_new_session": True}
    line = [sys.executable, "-I", "-S", "-c", _SUPERVISOR, command]
    with log.open("wb") as out, Popen(line, stdin=PIPE, stdout=out, stderr=out, **place) as child:
        try:
            code = child.wait(BUILD_SECONDS)
            ending = f"failed with exit code {code}" if code else ""
        except TimeoutExpired:
            ending = f"didn't finish in {BUILD_SECONDS} s"
        finally:
            kill_tree(child)
    if ending:
        tail = log.read_text(encoding="utf-8", errors="replace")[-3000:].strip()
        raise InputError(f"{command!r} {ending} in the base's checkout. Its last output:\n{tail}")
