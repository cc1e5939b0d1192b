"""How much of a virtual GPU's memory each call keeps, as its state runs on."""

import gc
import itertools
from collections.abc import Callable, Sequence

from .. import virtual_gpu
from ..records.metrics import LeakMetrics
from ..units import MIB, counted

_LEAST_CALLS = 3
_MOST_CALLS = 256  # a cache that holds more entries than this counts as a leak
_MOST_OPERATORS = 10_000  # in all those calls, which bounds the wait
_NOTABLE_CYCLES = MIB  # for each call; less would be collected before anyone noticed
STEPS_COMPARED = 3  # by their ends; one step alone may set something up
_NOTABLE_IN_A_STEP = MIB  # a loop may well keep its losses until it logs them


def leak_metrics(call: Callable[[], None], operators: int) -> LeakMetrics:
    """Calls follow each other until one keeps nothing. The garbage collector must be paused."""
    calls = min(max(_MOST_OPERATORS // max(operators, 1), _LEAST_CALLS), _MOST_CALLS)
    start = virtual_gpu.held()
    kept = 0
    for _ in range(calls):
        before = virtual_gpu.held()
        call()
        kept = virtual_gpu.held() - before
        if kept <= 0:
            return LeakMetrics(bytes=0.0)
    gc.collect()
    if virtual_gpu.held() > start:
        return LeakMetrics(kept, f"on the device, still after {counted(calls, 'call')}")
    if kept < _NOTABLE_CYCLES:
        return LeakMetrics(bytes=0.0)
    return LeakMetrics(kept, "on the device, in a reference cycle that waits for a collection")


def leak_of_steps(held: Sequence[int]) -> LeakMetrics | None:
    """From what was held at the ends of a loop's last steps, since it can't be called on."""
    if len(held) < STEPS_COMPARED:
        return None
    kept = min(later - earlier for earlier, later in itertools.pairwise(held))
    if kept < _NOTABLE_IN_A_STEP:
        return LeakMetrics(bytes=0.0)
    return LeakMetrics(kept, "on the device, in this step and in the one before")
