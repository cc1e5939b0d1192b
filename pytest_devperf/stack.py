"""Keeping the depth of the Python stack from slowing a call down.

From 3.11 on, Python keeps frames in chunks of 16 KiB, and maps and unmaps one each time that a
call crosses a chunk's end. Code that runs at such a depth takes up to ten times as long, and the
depth differs between the process that gates a case and those that record it.
"""

from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def with_room(work: Callable[[], T]) -> T:
    """Run `work` with half a MiB of stack ahead of it in one chunk."""
    __tracebackhide__ = True
    return work()


# A frame just over a power of two gets a chunk of twice that size, which is never touched.
with_room.__code__ = with_room.__code__.replace(co_stacksize=1 << 16)
