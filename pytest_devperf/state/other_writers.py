"""Telling a call's own changes from those that other threads or processes made meanwhile."""

import contextlib
import sys
import threading
from collections.abc import Callable, Collection

from .. import clock
from .changes import Cell, Change, Changes
from .holders import ABSENT, WHOLE, Entries

_LEAST_PAUSE = 0.02  # seconds; Python lets each thread run for 5 ms at a time
_LONGEST_PAUSE = 1.0  # bounds the wait for a slow call, or for a thread that only works for it


class OtherWriters:
    """The Python threads that were running already, and the processes that share some memory."""

    def __init__(self, mapped: Collection[int]) -> None:
        self._mapped = mapped
        others = (each for each in threading.enumerate() if each is not threading.current_thread())
        self._threads = [each for each in others if not each.name.startswith("devperf-")]
        self._seconds = self._cpu_seconds()
        self._silent: set[threading.Thread] = set()  # those that have not run while we waited

    def may_have_made(self, changes: Changes) -> bool:
        return self.have_run() or any(owner in self._mapped for owner, _ in changes.places)

    def have_run(self) -> bool:
        """Only Linux tells; elsewhere any thread may have."""
        if sys.platform != "linux":
            return bool(self._threads)
        return self._cpu_seconds() != self._seconds

    def _cpu_seconds(self) -> dict[threading.Thread, float]:
        seconds = {}
        for thread in self._threads if sys.platform == "linux" else ():
            with contextlib.suppress(OSError):  # it has ended
                seconds[thread] = clock.thread_time_of(thread.native_id or 0)
        return seconds

    def left_out_of(self, changes: Changes, again: Callable[[], object] | None = None) -> Changes:
        """A change is the call's if it stops while the call rests, and recurs in a call `again`.

        Resting comes first, since trying again would lose what another thread writes meanwhile.
        """
        if not (changes and self.may_have_made(changes)):
            return changes
        changes.remember_results()
        pause = _LEAST_PAUSE
        for _ in range(2):  # once, a thread's write may fall into the call by chance
            changes = self._still_after_a_rest(changes, pause)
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

    def _still_after_a_rest(self, changes: Changes, pause: float) -> Changes:
        tables = {cell.holder for cell in changes.cells if isinstance(cell.holder, Entries)}
        keys = {table: table.read().keys() for table in tables}
        self._wait_for_another_turn()
        clock.sleep(pause)
        busy = {table for table in tables if table.read().keys() != keys[table]}

        def is_a_key_of_a_busy_table(change: Change) -> bool:
            if not (isinstance(change, Cell) and change.holder in busy):
                return False
            return change.key is WHOLE or change.before is ABSENT or change.after is ABSENT

        return changes.only(lambda each: each.is_as_left() and not is_a_key_of_a_busy_table(each))

    def _wait_for_another_turn(self) -> None:
        """Until each thread that has run does so once more."""
        start = self._cpu_seconds()
        awaited = {each for each in start if start[each] != self._seconds.get(each)} - self._silent
        deadline = clock.now() + _LONGEST_PAUSE
        while awaited and clock.now() < deadline:
            clock.sleep(clock.POLL_SECONDS)
            now = self._cpu_seconds()
            awaited = {each for each in awaited if now.get(each) == start[each]}
        self._silent |= awaited
