"""Starting workers in milliseconds, as forks of a server that has imported torch.

A request is a line of JSON on a socket, with four file descriptors: the worker's standard streams,
and a pipe for its process id and, later, its exit code.
"""

import contextlib
import json
import os
import select
import signal
import socket
import sys
from collections.abc import Mapping
from pathlib import Path
from subprocess import DEVNULL, Popen, TimeoutExpired
from typing import IO

from .protocol import own_caches

_BOOT = (
    "import sys; sys.path[:] = filter(None, sys.path); "  # `-c` adds the working directory
    "from pytest_devperf.plugin.worker.fork_server import serve; serve()"
)
# These take seconds to import, and start neither a thread nor a device.
_SLOW_IMPORTS = "torch", "transformers", "sympy"
PRELOADED = frozenset({*_SLOW_IMPORTS, "numpy", "triton"})
_HARMLESS_VARIABLES = (
    "PYTEST_",
    "KINETO_",
    "KMP_",
    "COV_CORE_",
    "COVERAGE_",
    "COLUMNS",
    *own_caches(""),
)
_IMPORT_SECONDS = 300  # only an import that hangs takes longer


def has_changed(environment: Mapping[str, str]) -> bool:
    """Whether this process has since set a variable that a library might read as it is imported."""
    differing = os.environ.items() - environment.items()
    return not all(name.startswith(_HARMLESS_VARIABLES) for name, _ in differing)


class Fork:
    """A worker that the server has forked, with as much of `Popen` as `Process` needs."""

    def __init__(self, stdin: IO[bytes], stdout: IO[bytes], status: IO[bytes]) -> None:
        self.stdin = stdin
        self.stdout = stdout
        self._status = status
        self.pid = 0
        self.returncode = 0

    def await_start(self) -> bool:
        if select.select([self._status], [], [], _IMPORT_SECONDS)[0]:
            self.pid = int(self._status.readline() or 0)
        return bool(self.pid)

    def wait(self, timeout: float | None = None) -> int:
        if not self._status.closed:
            if not select.select([self._status], [], [], timeout)[0]:
                raise TimeoutExpired("a worker", timeout or 0)
            with self._status:
                self.returncode = int(self._status.readline() or -signal.SIGKILL)
        return self.returncode

    def kill(self) -> None:
        if not self._status.closed:
            os.kill(self.pid, signal.SIGKILL)


class ForkServer:
    """Starts when first needed. If it finds that forking isn't safe it ends, and forks no more."""

    def __init__(self, folder: Path, environment: Mapping[str, str]) -> None:
        self._folder = folder
        self._environment = environment
        self._path = list(map(os.path.abspath, sys.path))
        self._server: Popen[bytes] | None = None
        self.unfit_for: set[str] = set()  # the labels of recipes whose workers must start afresh
        self._usable = sys.platform == "linux"  # macOS's own libraries don't survive a fork

    def start(self) -> None:
        if self._usable and not self._server:
            self._socket, theirs = socket.socketpair()
            with theirs:
                self._server = Popen(
                    [sys.executable, "-c", _BOOT, json.dumps(self._path)],
                    cwd=self._folder,
                    env=self._environment,
                    stdin=theirs.fileno(),
                    stdout=DEVNULL,
                    stderr=DEVNULL,  # a fault will show again in a process that starts afresh
                    start_new_session=True,
                )

    def wait_until_idle(self) -> None:
        """Its imports would disturb the samples. It sends a byte when they are done."""
        if self._server and self._usable:
            select.select([self._socket], [], [], _IMPORT_SECONDS)

    def fork(self, folder: Path, environment: Mapping[str, str], log: IO[bytes]) -> Fork | None:
        """None if the worker must be started afresh."""
        self.start()
        if not self._usable:
            return None
        request = {"folder": str(folder), "environment": dict(environment)}
        line = json.dumps(request | {"modules": self._slow_imports()}).encode() + b"\n"
        with contextlib.ExitStack() as ours, contextlib.ExitStack() as theirs:
            (orders, stdin) = _pipe()
            (stdout, answers) = _pipe()
            (status, report) = _pipe(0)
            for own, other in ((stdin, orders), (stdout, answers), (status, report)):
                ours.enter_context(own)
                theirs.enter_context(other)
            with contextlib.suppress(OSError):
                streams = [stream.fileno() for stream in (orders, answers, log, report)]
                socket.send_fds(self._socket, [b" "], streams)
                self._socket.sendall(line)
            theirs.close()
            self._usable = False  # after Ctrl-C here, too, its state is unknown
            fork = Fork(stdin, stdout, status)
            if fork.await_start():
                self._usable = True
                ours.pop_all()
        return fork if self._usable else None

    def _slow_imports(self) -> list[str]:
        """Those of this process, unless a test has set a variable that they might read."""
        if has_changed(self._environment):
            return []
        return [name for name in list(sys.modules) if name.partition(".")[0] in _SLOW_IMPORTS]

    def close(self) -> None:
        self._usable = False
        if self._server:
            self._socket.close()
            self._server.kill()
            self._server.wait()


def _pipe(buffering: int = -1) -> tuple[IO[bytes], IO[bytes]]:
    reading, writing = os.pipe()
    return os.fdopen(reading, "rb", buffering), os.fdopen(writing, "wb")
