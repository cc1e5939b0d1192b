"""Cleaning up even if this process is killed."""

import contextlib
import sys
from collections.abc import Iterator
from subprocess import DEVNULL, PIPE, Popen

REMOVE_FOLDER = "shutil.rmtree(sys.argv[1], ignore_errors=True)"
KILL_GROUP = "os.killpg(int(sys.argv[1]), signal.SIGKILL)"


@contextlib.contextmanager
def janitor(chore: str, target: object) -> Iterator[None]:
    """Start a process that does the chore if this one dies, which closes its input."""
    script = f"import os, shutil, signal, sys; sys.stdin.read(); {chore}"
    command = [sys.executable, "-I", "-S", "-c", script, str(target)]
    with Popen(command, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True) as own:
        try:
            yield
        finally:
            own.kill()
            own.wait()
