"""One child process, with messages over its standard streams."""

import contextlib
import os
import queue
import re
import signal
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from subprocess import PIPE, Popen, TimeoutExpired

from ...units import OUTPUT_SHOWN
from .forks import Fork, ForkServer
from .protocol import LINE_START, PROTOCOL_VERSION, Exited, Message

Inbox = queue.Queue[tuple[int, Message]]

_BOOT = (
    "import sys; sys.path[:] = filter(None, sys.path); "  # `-c` adds the working directory
    f"from pytest_devperf.plugin.worker.main import main; main({PROTOCOL_VERSION})"
)
# These variables describe this process, and would mislead a child.
_OWN_NAMES = re.compile("PYTEST_(XDIST_|CURRENT_TEST)|COV_CORE_|COVERAGE_PROCESS_|TORCHELASTIC_")
TEARDOWN_SECONDS = 20.0  # the least that a process gets for its fixtures' teardown


def kill_tree(child: Popen[bytes] | Fork) -> None:
    """Kill a child that leads its own session, and all that it has started."""
    with contextlib.suppress(OSError):
        if hasattr(os, "killpg"):
            os.killpg(child.pid, signal.SIGKILL)
        child.kill()


def end_pytest(child: Popen[bytes]) -> None:
    """End a pytest run that leads its own session, once it has torn its fixtures down."""
    try:
        if child.returncode is None:
            with contextlib.suppress(OSError, TimeoutExpired):
                os.kill(child.pid, signal.SIGINT)
                child.wait(TEARDOWN_SECONDS)
    finally:
        kill_tree(child)
        child.wait()


def inherited_environment(variables: Mapping[str, str] = os.environ) -> dict[str, str]:
    return {name: value for name, value in variables.items() if not _OWN_NAMES.match(name)}


class Process:
    """A worker process. Its messages arrive in the inbox under its rank, and end with `Exited`."""

    def __init__(
        self,
        python: str,
        folder: Path,
        environment: Mapping[str, str],
        forks: ForkServer | None,
        rank: int,
        inbox: Inbox,
    ) -> None:
        self.last_output = ""  # once it has stopped
        with contextlib.ExitStack() as stack:
            self._log = stack.enter_context(tempfile.TemporaryFile())
            fork = forks.fork(folder, environment, self._log) if forks else None
            self.is_fork = fork is not None
            self._child = fork or Popen(
                [python, "-c", _BOOT],
                cwd=folder,
                env=environment,
                stdin=PIPE,
                stdout=PIPE,
                stderr=self._log,
                start_new_session=True,  # Ctrl-C is ours to handle, and its children die with it
            )
            stack.pop_all()
        self._reader = threading.Thread(
            target=self._read, args=(rank, inbox), name="devperf-messages", daemon=True
        )
        self._reader.start()

    def send(self, message: Message) -> None:
        assert self._child.stdin
        with contextlib.suppress(OSError, ValueError):  # if it has ended, the inbox will say so
            self._child.stdin.write(message.to_line())
            self._child.stdin.flush()

    def ending(self) -> str:
        """How it ended, once the inbox has said that it did."""
        self.stop(patience=2)
        code = self._child.returncode
        signal_name = signal.Signals(-code).name if code < 0 else ""
        return f"was killed by {signal_name}" if signal_name else f"exited with code {code}"

    def interrupt(self) -> None:
        """Have it stop what it does, tear its fixtures down, and end."""
        assert self._child.stdin
        with contextlib.suppress(OSError):
            self._child.stdin.close()

    def stop(self, patience: float) -> None:
        """Wait for its end, and then kill what is left. Ctrl-C ends only the waiting."""
        if self._log.closed:
            return
        with contextlib.suppress(TimeoutExpired):
            self._child.wait(patience)
        kill_tree(self._child)
        self.interrupt()
        self._child.wait()
        self._reader.join(2)
        with self._log as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - 10 * OUTPUT_SHOWN))
            text = log.read().decode(errors="replace")
        crash = text.rfind("Fatal Python error")  # its stack has the innermost frames first
        tail = text[-OUTPUT_SHOWN:] if crash < 0 else text[crash:][:OUTPUT_SHOWN]
        self.last_output = tail.strip()

    def _read(self, rank: int, inbox: Inbox) -> None:
        assert self._child.stdout
        try:
            with self._child.stdout as lines:
                for line in lines:
                    # Anything else was printed before the child had taken its streams over.
                    if line.startswith(LINE_START) and line.endswith(b"\n"):
                        inbox.put((rank, Message.from_line(line)))
        finally:
            inbox.put((rank, Exited()))
