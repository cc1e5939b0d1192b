"""A worker's connection to its controller."""

import contextlib
import os
import queue
import sys
import threading
import traceback

from ...runner.workers.protocol import Message, ShowStack, Stack
from .shutdown import Shutdown

_STACK_DEPTH = 4  # frames; enough to get from torch's wait to the user's line


class Channel:
    """Takes over the standard streams for messages. The process ends when the controller does."""

    def __init__(self, shutdown: Shutdown) -> None:
        self._shutdown = shutdown
        # The tests read from the null device instead, and print to the log.
        self._orders = os.fdopen(os.dup(0), "rb", buffering=1 << 16)
        self._answers = os.fdopen(os.dup(1), "wb")
        with open(os.devnull, "rb") as nothing:  # noqa: PTH123
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        self._sending = threading.Lock()
        self._inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._answers.write(b"\n")  # ends whatever was printed at start-up
        threading.Thread(target=self._listen, name="devperf-messages", daemon=True).start()

    def send(self, message: Message) -> None:
        with self._sending, contextlib.suppress(BrokenPipeError):  # `receive` will notice
            self._answers.write(message.to_line())
            self._answers.flush()

    def receive(self) -> Message:
        line = self._inbox.get()
        if not line:
            self._inbox.put(line)  # a test may catch the interruption, and go on to another case
            self._shutdown.interrupt()
        return Message.from_line(line)

    def call_ended(self, ending: Message) -> None:
        """The controller waits only for the end of the whole test."""

    def _listen(self) -> None:
        show_stack = ShowStack().to_line()
        for line in self._orders:
            if line == show_stack:
                frame = sys._current_frames()[threading.main_thread().ident or 0]
                frames = traceback.extract_stack(frame, _STACK_DEPTH)
                shown = (f"{f.filename}:{f.lineno} in {f.name}: {f.line}" for f in frames)
                self.send(Stack(tuple(shown), frames[-1].filename, _collectives()))
            else:
                self._inbox.put(line)
        self._inbox.put(b"")
        self._shutdown.controller_left()


def _collectives() -> int | None:
    """A worker that hangs while it imports torch must still answer."""
    count = getattr(
        sys.modules.get("pytest_devperf.compat.torch_internals"), "collectives_started", None
    )
    return count() if count else None
