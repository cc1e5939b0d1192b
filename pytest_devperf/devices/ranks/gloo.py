"""Keeping gloo's threads from holding each other up, and waiting until they are done."""

import contextlib
import os
import sys
from collections.abc import Iterator

import torch

from ... import clock
from .. import host

_CALM_PAUSES = 3  # in one, a thread may be between two tasks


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


_MOST_PAUSES = 1000  # some threads never rest


def let_collectives_end() -> None:
    """They crash if the profiler has gone, and in torch 2.6 hang if their group is destroyed."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        calm = 0  # on a busy machine they may get no core for long
        for _ in range(_MOST_PAUSES):
            clock.sleep(clock.POLL_SECONDS)
            calm = 0 if host.has_ready_thread("pt_gloo") else calm + 1
            if calm == _CALM_PAUSES:
                return
