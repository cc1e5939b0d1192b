"""The real clock, whatever a test has frozen or mocked.

The plugin imports this before any conftest runs. freezegun replaces every module's reference to
one of `time`'s functions, but it doesn't look inside a `partial`.
"""

import time
from functools import partial

now = partial(time.perf_counter)
cpu_time = partial(time.process_time)
sleep = partial(time.sleep)
