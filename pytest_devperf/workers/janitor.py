"""Cleaning up even if this process is killed."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator

REMOVE_FOLDER = "shutil.rmtree(sys.argv[1], ignore_errors=True)"
KILL_GROUP = "os.killpg(int(sys.argv[1]), signal.SIGKILL)"


@contextlib.contextmanager
def janitor(chore: str, target: object) -> Iterator[None]:
    """A process that does the chore if we die inside this block: our end closes its input."""
    script = f"import os, shutil, signal, sys; sys.stdin.read(); {chore}"
    with subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", script, str(target)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as process:
        try:
            yield
        finally:
            process.kill()
            process.wait()
