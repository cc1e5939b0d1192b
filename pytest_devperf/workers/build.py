"""Running the user's build command in the base's checkout."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

from ..errors import InputError
from .janitor import KILL_GROUP, janitor

BUILD_SECONDS = 3600


def build(command: str, folder: Path, python: str, log: Path) -> None:
    """`python` and `pip` in the command are those of the side's environment."""
    path = os.pathsep.join([str(Path(python).parent), os.environ.get("PATH", "")])
    with log.open("wb") as output:
        child = subprocess.Popen(
            command,
            shell=True,
            cwd=folder,
            env={**os.environ, "PATH": path},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        with janitor(KILL_GROUP, child.pid):
            code = child.wait(BUILD_SECONDS)
        ending = f"failed with exit code {code}" if code else ""
    except subprocess.TimeoutExpired:
        ending = f"didn't finish in {BUILD_SECONDS} s"
    finally:
        with contextlib.suppress(OSError):
            if hasattr(os, "killpg"):
                os.killpg(child.pid, signal.SIGKILL)
            child.kill()
        child.wait()
    if ending:
        tail = log.read_text(encoding="utf-8", errors="replace")[-3000:].strip()
        raise InputError(f"{command!r} {ending} in the base's checkout. Its last output:\n{tail}")
