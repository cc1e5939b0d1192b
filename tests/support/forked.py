"""Real processes that start in milliseconds, forked from a server that has imported torch.

Importing torch is most of this suite's time. Tests of a process's own start don't use these.
"""

import contextlib
import gc
import multiprocessing.forkserver
import multiprocessing.reduction
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType

import pytest

from pytest_devperf.runner.workers import forks, process

# These plugins come with other test dependencies, and loading them would slow every pytest run.
_UNUSED = "anyio", "huggingface_hub", "hypothesispytest", "rerunfailures"
FEWER_PLUGINS = {"PYTEST_ADDOPTS": " ".join(f"-p no:{name}" for name in _UNUSED)}

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["torch", "pytest", "pytest_devperf.plugin.activation"])
_REAL_POPEN = subprocess.Popen
_RUN_MODULE = "import runpy; runpy.run_module({!r}, run_name='__main__')"
_NOWHERE = os.open(os.devnull, os.O_RDWR)


class _Descriptor:
    """A file descriptor that the child gets a copy of."""

    def __init__(self, number):
        self.number = number

    def __reduce__(self):
        return _detached, (multiprocessing.reduction.DupFd(self.number),)


def _detached(duplicate):
    return duplicate.detach()


def _become(code, arguments, folder, environment, streams):
    os.setsid()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    sys.stdout = os.fdopen(1, "w", closefd=False)  # the old object knows another kind of file
    inherited = environment.get("PYTHONPATH", "").split(os.pathsep)
    sys.path[:0], sys.argv = ["", *filter(None, inherited)], ["-c", *arguments]
    sys.dont_write_bytecode = bool(environment.get("PYTHONDONTWRITEBYTECODE"))
    tempfile.tempdir = None
    gc.freeze()  # or each of pytest's collections would walk all of torch
    # Its own workers come from the same server, whose address it has inherited.
    multiprocessing.forkserver._forkserver.ensure_running = lambda: None
    process.Popen = forks.Popen = popen
    exec(code, {"__name__": "__main__"})


class Python:
    """`python -c CODE` or `-m NAME`, with as much of `subprocess.Popen` as a worker needs."""

    def __init__(self, command, cwd, env, stderr, stdin=subprocess.PIPE, **options):
        (orders, to_child), (from_child, stdout) = os.pipe(), os.pipe()
        self.stdin, self.stdout = open(to_child, "wb"), open(from_child, "rb")  # noqa: PTH123, SIM115
        if stdin == subprocess.PIPE:
            numbers = orders, stdout, stderr.fileno()
        else:  # a fork server, whose only stream is its socket, or a run with a log
            log = options["stdout"].fileno() if stdin == subprocess.DEVNULL else _NOWHERE
            numbers = _NOWHERE if stdin == subprocess.DEVNULL else stdin, log, log
            self.stdin.close()
            self.stdout.close()
        streams = list(map(_Descriptor, numbers))
        code = command[2] if command[1] == "-c" else _RUN_MODULE.format(command[2])
        what = code, list(map(str, command[3:])), str(cwd), dict(env), streams
        self._process = _CONTEXT.Process(target=_become, args=what)
        with pytest.MonkeyPatch.context() as patch:
            patch.setitem(sys.modules, "__main__", ModuleType("__main__"))  # it may be a script
            self._process.start()
        self.pid, self.kill = self._process.pid, self._process.kill
        os.close(orders)
        os.close(stdout)

    @property
    def returncode(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("python", timeout)
        return self.returncode


@contextlib.contextmanager
def module(name, *arguments, folder=".", env=os.environ):
    """`python -m NAME`. On exit it has ended, and `output` and `errors` hold what it printed."""
    with tempfile.TemporaryFile() as log:
        child = Python([sys.executable, "-m", name, *arguments], Path(folder).resolve(), env, log)
        with child.stdin, child.stdout:
            yield child
            child.output = child.stdout.read().decode()
        child.wait()
        log.seek(0)
        child.errors = log.read().decode()
    print(child.output, child.errors)


def run(*command, **options):
    with module(*command, **options) as child:
        return child


def popen(command, **options):
    """Another interpreter is really started."""
    return (Python if command[0] == sys.executable else _REAL_POPEN)(command, **options)
