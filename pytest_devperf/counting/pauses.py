"""Where the host is busy for long in native code: collecting garbage, and giving memory back."""

import contextlib
import gc
from collections.abc import Callable, Iterator

from ..records.trace import Allocation, Free, Pause, TraceEvent

_OLDEST = 2  # the generation of a full collection


@contextlib.contextmanager
def noting_collections(now: Callable[[], float], note: Callable[[float], None]) -> Iterator[None]:
    """`note` gets the seconds of each full one."""
    starts = []

    def callback(phase: str, info: dict[str, int]) -> None:
        if phase == "start":
            starts.append(now())
        elif info["generation"] == _OLDEST:
            note(now() - starts.pop())

    gc.callbacks.append(callback)
    try:
        yield
    finally:
        gc.callbacks.remove(callback)


def fill_in_cached_bytes(events: list[TraceEvent]) -> None:
    """What `empty_cache` gives back is what has been freed since the last peak."""
    level = 0
    highest = 0
    for event in events:
        if isinstance(event, Allocation):
            level += event.bytes
            highest = max(highest, level)
        elif isinstance(event, Free):
            level -= event.bytes
        elif isinstance(event, Pause) and event.cause == "empty_cache":
            event.bytes = highest - level
            highest = level
