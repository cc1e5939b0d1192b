"""A temporary folder that is removed even if this process is killed."""

import contextlib
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

_JANITOR = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """If this process dies, a janitor process sees its input close and removes the folder."""
    path = Path(tempfile.mkdtemp(prefix="devperf-")).resolve()
    command = [sys.executable, "-I", "-S", "-c", _JANITOR, str(path)]
    with Popen(command, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True) as own:
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)
            own.kill()
