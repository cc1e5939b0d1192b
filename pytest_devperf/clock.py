"""The real clock, whatever a test has frozen or mocked.

The plugin imports this before any conftest runs. freezegun replaces every module's reference to
one of `time`'s functions, but it doesn't look inside a `partial`.
"""

import time
from functools import partial

POLL_SECONDS = 1e-3  # a sleep of this length lets another thread run

now = partial(time.perf_counter)
cpu_time = partial(time.process_time)
thread_time = partial(time.thread_time)
sleep = partial(time.sleep)
_read = partial(getattr(time, "clock_gettime", float))  # Windows has none


def thread_time_of(native_id: int) -> float:
    """Linux only. Unlike `pthread_getcpuclockid`, it is safe for a thread that has ended."""
    return float(_read(~native_id << 3 | 6))  # the kernel's MAKE_THREAD_CPUCLOCK
