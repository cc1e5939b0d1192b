"""Building the base: with the user's command, or by installing it apart."""

import importlib.util
import os
import shlex
import sys
from pathlib import Path
from subprocess import PIPE, Popen, TimeoutExpired
from tempfile import TemporaryFile
from typing import Any

from ...errors import InputError
from ..workers.process import kill_tree
from .checkout import without_repository

BUILD_SECONDS = 3600  # only a build that hangs takes longer
# The command runs under this script, which kills the whole build if our end of its input closes.
_SUPERVISOR = """
import os, signal, subprocess, sys, threading
threading.Thread(target=lambda: os.read(0, 1) or os.killpg(0, signal.SIGKILL), daemon=True).start()
os._exit(subprocess.call(sys.argv[1], shell=True, stdin=subprocess.DEVNULL))
"""


def build(command: str, folder: Path, python: str, **variables: str) -> None:
    """Run it with the base's environment first on the PATH, for its `python` and `pip`."""
    path = os.pathsep.join([str(Path(python).parent), os.environ.get("PATH", "")])
    place: Any = {
        "cwd": folder,
        "env": {**without_repository(os.environ), **variables, "PATH": path},
        "start_new_session": True,
    }
    line = [sys.executable, "-I", "-S", "-c", _SUPERVISOR, command]
    with TemporaryFile() as log, Popen(line, stdin=PIPE, stdout=log, stderr=log, **place) as child:
        try:
            code = child.wait(BUILD_SECONDS)
            ending = f"failed with exit code {code}" if code else ""
        except TimeoutExpired:
            ending = f"didn't finish in {BUILD_SECONDS} s"
        finally:
            kill_tree(child)
        log.seek(0)
        tail = log.read()[-3000:].decode(errors="replace").strip()
    if ending:
        raise InputError(
            f"{command!r} {ending} in the revision's checkout. Its last output:\n{tail}"
        )


def install(project: Path, site: Path, version: str) -> None:
    """Into a folder of its own. Extensions of torch need this environment's torch to build."""
    pip = [sys.executable, "-m", "pip", "install"]
    if not importlib.util.find_spec("pip"):
        pip = ["uv", "pip", "install", "--python", sys.executable]
    command = shlex.join([*pip, "--no-deps", "--target", str(site), "."])
    errors = []
    for isolation in (" --no-build-isolation", ""):
        try:  # the checkout has no .git, from which setuptools-scm would take the version
            build(
                command + isolation, project, sys.executable, SETUPTOOLS_SCM_PRETEND_VERSION=version
            )
            return
        except InputError as error:
            errors.append(error)
    hint = "--devperf-against-build='pip install --no-deps --target $DEVPERF_BASE_SITE . ...'"
    raise InputError(
        f"the base can't be installed: {errors[0]}\nGive your own command, as in {hint}"
    )
