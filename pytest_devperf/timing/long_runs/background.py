"""The CPU time of Python threads other than the caller's."""

import contextlib
import os
import sys
import threading

from ... import clock

_QUIET_SECONDS = 1e-4  # a thread that only wakes to wait uses less in a poll
_QUIET_POLLS = 3  # in one, a thread may be between two tasks
_PATIENCE_SECONDS = 1.5  # some threads never rest


def _native_threads() -> set[int]:
    if sys.platform != "linux":
        return set()
    python = {t.native_id for t in threading.enumerate() if not t.name.startswith("devperf-")}
    python.add(threading.get_native_id())  # in a fork, the main thread's object has its old id
    return set(map(int, os.listdir("/proc/self/task"))) - python  # noqa: PTH208


class Background:
    """Reads zero except on Linux, where a thread's CPU clock can be found from its id."""

    def __init__(self) -> None:
        self.restless = False  # some thread never becomes idle
        self.outlasts = False  # work went on after a call had returned
        self.has_seen_a_new_thread = False
        self._threads = set(threading.enumerate())
        self._left_out = 0.0
        self._native: dict[int, float] = dict.fromkeys(_native_threads(), 0.0)
        self._seen = self.seconds()

    def seconds(self) -> float:
        """Native pools are left out, since they spin while they wait for work."""
        if sys.platform != "linux":
            return 0.0
        # Only those that were there at first: a Python thread looks native as it starts or ends.
        for thread in self._native:
            with contextlib.suppress(OSError):  # it has ended
                self._native[thread] = clock.thread_time_of(thread)
        others = clock.cpu_time() - clock.thread_time()
        return others - sum(self._native.values()) - self._left_out

    def settle(self, always: bool = False) -> None:
        """Wait until the threads are idle, if any has run since the last time."""
        if self.restless or threading.active_count() == 1:
            return
        self.has_seen_a_new_thread |= not self._threads.issuperset(threading.enumerate())
        before = self.seconds()
        last = before
        quiet = _QUIET_POLLS - 1 if always else _QUIET_POLLS
        if before - self._seen > _QUIET_SECONDS:
            quiet = 0
        deadline = clock.now() + _PATIENCE_SECONDS
        while quiet < _QUIET_POLLS and not self.restless:
            clock.sleep(clock.POLL_SECONDS)
            now = self.seconds()
            quiet = quiet + 1 if now - last < _QUIET_SECONDS else 0
            last = now
            self.restless = clock.now() > deadline
        self.outlasts |= last - before > _QUIET_SECONDS
        if self.restless:  # it isn't work that a call left over
            self._left_out += last - before
        self._seen = self.seconds()
