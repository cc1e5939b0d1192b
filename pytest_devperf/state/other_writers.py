"""Telling a call's own changes from those that other threads or processes made meanwhile."""

import contextlib
import sys
import threading
from collections.abc import Callable, Collection

from .. import clock
from .changes import Changes

_LEAST_PAUSE = 0.02  # seconds; Python lets each thread run for 5 ms at a time
_LONGEST_PAUSE = 1.0  # bounds the wait for a slow call


class OtherWriters:
    """The Python threads that were running already, and the processes that share some memory."""

    def __init__(self, mapped: Collection[int]) -> None:
        self._mapped = mapped
        others = (each for each in threading.enumerate() if each is not threading.current_thread())
        self._threads = [each for each in others if not each.name.startswith("devperf-")]
        self._seconds = self._cpu_seconds()

    def may_have_made(self, changes: Changes) -> bool:
        return self.have_run() or any(owner in self._mapped for owner, _ in changes.places)

    def have_run(self) -> bool:
        """Only Linux tells; elsewhere any thread may have."""
        if sys.platform != "linux":
            return bool(self._threads)
        return self._cpu_seconds() != self._seconds

    def _cpu_seconds(self) -> list[float]:
        seconds = []
        for thread in self._threads if sys.platform == "linux" else ():
            with contextlib.suppress(OSError):  # it has ended
                seconds.append(clock.thread_time_of(thread.native_id or 0))
        return seconds

    def left_out_of(self, changes: Changes, again: Callable[[], object] | None = None) -> Changes:
        """A change is the call's if it stops while the call rests, and recurs in a call `again`."""
        if not (changes and self.may_have_made(changes)):
            return changes
        changes.remember_results()
        pause = _LEAST_PAUSE
        for _ in range(2):  # once, a thread's write may fall into the call by chance
            clock.sleep(pause)
            changes = changes.only(lambda change: change.is_as_left())
            if again and changes:
                changes.undo()
                started = clock.now()
                with contextlib.suppress(Exception):  # it shows again in the first repeat
                    again()
                pause = min(max(pause, 2 * (clock.now() - started)), _LONGEST_PAUSE)
                absent = changes.alterations.only(lambda change: change.is_as_met())
                changes.redo()
                changes = changes.without(absent.places)
        return changes
