"""A process that imports torch once, and forks a worker for each request."""

import contextlib
import importlib
import json
import mmap
import os
import random
import signal
import socket
import sys
import threading
from collections.abc import Iterable
from pathlib import Path

from ...gc_pause import freeze, imports_frozen
from ...names import file_of, is_installed
from ...runner.workers.protocol import PROTOCOL_VERSION
from .main import main

_OWN = __name__.partition(".")[0]
_ENGINE = "torch", f"{_OWN}.plugin.activation", f"{_OWN}.plugin.worker.setup"
_DEVICE_FILES = "/dev/nvidia", "/dev/kfd", "/dev/dri", "/dev/accel", "/dev/dxg"
_padding: list[object] = []


def serve() -> None:
    sys.path[:] = json.loads(sys.argv.pop())
    connection = socket.socket(fileno=os.dup(0))
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # which leaves no zombies
    with imports_frozen():
        if not _import_safely(_ENGINE):
            return
    connection.send(b".")
    while streams := socket.recv_fds(connection, 1, 4)[1]:
        with connection.makefile("rb") as lines:
            request = json.loads(lines.readline())
        if not _import_safely(request["modules"]):
            return
        if not os.fork():
            connection.close()
            _fork_and_report(streams.pop())
            _become_worker(streams, request["folder"], request["environment"])
        for stream in streams:
            os.close(stream)


def _import_safely(modules: Iterable[str]) -> bool:
    """False if that ran a project's own code, or started a thread or a device."""
    before = set(sys.modules)
    for name in modules:
        if name not in sys.modules:
            with contextlib.suppress(Exception):  # some entries are only aliases
                importlib.import_module(name)
    new = [name for name in sys.modules.keys() - before if name.partition(".")[0] != _OWN]
    files = [file_of(sys.modules[name]) for name in new]
    opened = (str(each.resolve()) for each in Path("/proc/self/fd").iterdir())
    freeze()  # or each of a worker's collections would walk, and so copy, all of torch
    return (
        all(map(is_installed, filter(os.path.isabs, files)))
        and threading.active_count() == 1
        and not any(file.startswith(_DEVICE_FILES) for file in opened)
    )


def _fork_and_report(status: int) -> None:
    """Returns in the worker. Only a parent can learn how it ends, so one stays behind."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    pid = os.fork()
    if not pid:
        os.setsid()
        os.write(status, b"%d\n" % os.getpid())
        os.close(status)
        return
    os.closerange(3, status)  # the worker's streams must end when it does
    with contextlib.suppress(OSError):
        os.write(status, b"%d\n" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    os._exit(0)


def _become_worker(streams: list[int], folder: str, environment: dict[str, str]) -> None:
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    _differ_from_siblings()
    main(PROTOCOL_VERSION)


def _differ_from_siblings() -> None:
    """Where objects happen to lie moves a time by some percent, and each worker must draw anew."""
    draw = random.SystemRandom().randrange
    _padding.append(mmap.mmap(-1, draw(1, 512) * mmap.PAGESIZE))
    for size in range(16, 1024, 16):
        _padding.extend(bytes(size) for _ in range(draw(1 + (1 << 14) // size)))
    _padding.extend(bytearray(draw(512, 1 << 16)) for _ in range(16))
    sys.modules["torch"].default_generator.seed()
    numpy_random = sys.modules.get("numpy.random")
    if numpy_random:
        numpy_random.seed()
