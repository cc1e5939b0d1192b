"""The counting engine. It records a call as a trace, and reads counts and memory from that.

    from pytest_devperf.counting import count

    counts = count(model, batch)
    print(counts.flops, counts.bytes, counts.peak_memory_bytes)

It uses no stopwatch, so its answers are the same on every machine. docs/counts.md has the rules.
"""

from collections.abc import Callable
from typing import Any

from ..records.counts import CallCounts

__all__ = ["count"]


def count(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> CallCounts:
    """Count what `fn(*args, **kwargs)` does, on the virtual GPU if one is installed.

    The counts are those of a repeat, so they leave out compiling and lazy initialization.
    Afterwards all that `fn` can reach is as after one call.
    """
    from .engine import count_call  # so that a trace can be read without torch

    return count_call(fn, args, kwargs)
