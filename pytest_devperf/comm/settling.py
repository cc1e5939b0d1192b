"""Waiting for gloo's threads, which free a collective's tensors after it has returned."""

import torch

from .. import clock
from ..devices import host
from ..stats import parameters as params

_MOST_PAUSES = 1000  # some threads never rest


def let_collectives_end() -> None:
    """They crash if the profiler has gone, and in torch 2.6 hang if their group is destroyed."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        calm = 0  # on a busy machine they may get no core for long
        for _ in range(_MOST_PAUSES):
            clock.sleep(clock.POLL_SECONDS)
            calm = 0 if host.has_ready_thread("pt_gloo") else calm + 1
            if calm == params.TRIES:  # in one pause, a thread may be between two tasks
                return
