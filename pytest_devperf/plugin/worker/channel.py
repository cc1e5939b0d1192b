"""The child's end of the conversation. It imports little, to answer before torch has loaded."""

import json
import os
import queue
import signal
import sys
import threading
import traceback
from typing import Any

PROTOCOL = 1  # the other side of a paired run may have another release of the plugin


class Channel:
    def __init__(self) -> None:
        # The tests get the null device and the log in place of these.
        self._orders = os.fdopen(os.dup(0), "rb", buffering=1 << 16)
        self._answers = os.fdopen(os.dup(1), "wb")
        with open(os.devnull, "rb") as nothing:  # noqa: PTH123
            os.dup2(nothing.fileno(), 0)
        os.dup2(2, 1)
        self._sending = threading.Lock()
        self._inbox: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._answers.write(b"\n")  # ends whatever was printed at start-up
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, event: str, **fields: Any) -> None:
        with self._sending:
            self._answers.write(json.dumps({"event": event, **fields}).encode() + b"\n")
            self._answers.flush()

    def receive(self) -> dict[str, Any]:
        return self._inbox.get()

    def _listen(self) -> None:
        for line in self._orders:
            order = json.loads(line)
            if order["do"] == "stack":
                frame = sys._current_frames()[threading.main_thread().ident or 0]
                frames = [list(entry) for entry in traceback.extract_stack(frame)]
                self.send("stack", frames=frames)
            else:
                self._inbox.put(order)
        # The parent is gone, however it ended. Nothing may outlive it.
        if hasattr(os, "killpg") and os.getpgrp() == os.getpid():
            os.killpg(0, signal.SIGKILL)
        os._exit(1)
