"""Keeping gloo's threads from holding each other up where cores are scarce.

gloo's socket thread spins on a lock that the thread which woke it may hold. With no core to spare,
Linux lets it take that thread's core, and nothing moves until the next tick: a small collective
takes 4 ms instead of 0.3, about every third time. Under SCHED_BATCH, waking takes no core away.
"""

import contextlib
import os
import sys
from collections.abc import Iterator

from ..devices import host


@contextlib.contextmanager
def new_threads_wait_their_turn(ranks_per_node: int) -> Iterator[None]:
    """Threads that start meanwhile keep that policy. The calling one gets its own back."""
    scarce = host.core_budget() < 2 * ranks_per_node
    if sys.platform != "linux" or not scarce or os.sched_getscheduler(0) != os.SCHED_OTHER:
        yield
        return
    _set_policy(os.SCHED_BATCH)
    try:
        yield
    finally:
        _set_policy(os.SCHED_OTHER)


def _set_policy(policy: int) -> None:
    with contextlib.suppress(OSError):  # some sandboxes refuse it
        os.sched_setscheduler(0, policy, os.sched_param(0))
