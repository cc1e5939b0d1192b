"""How much memory each call of a long run keeps."""

import math
from typing import NamedTuple

from ...calls.conditions import Conditions
from ...records.metrics import LeakMetrics
from ...stats import parameters as params
from ...units import GIB, KIB, counted, significant
from .long_run import Held, LongRun

_FILLING_CALLS = 4096  # a cache that holds more entries than this counts as a leak
_FILLING_BYTES = GIB  # and so does one that holds more memory
_NOISE_BYTES = 16 * KIB  # a heap grows by so much by chance
_EXACT_CALLS = 50  # over fewer, a few more small objects may be chance too


class _Growth(NamedTuple):
    """Bytes for each call."""

    device: float
    host: float


def leak_metrics(run: LongRun, conditions: Conditions, expected: LeakMetrics | None) -> LeakMetrics:
    """`expected` are those of its baseline."""
    last_two = _windows(run, conditions, bool(expected and expected.bytes))[-2:]
    device = max(min(window.device for window in last_two), 0)
    host = max(min(window.host for window in last_two), 0)
    if max(device, host) < params.LEAST_LEAK_BYTES:
        return LeakMetrics(bytes=0.0)
    where = "on the device" if device > host else "on the host"
    where += f", still after {counted(run.calls, 'call')}"
    holders = [name for name in (*run.state.growing, *run.changed) if name]
    if holders:
        where += f"; {holders[0]} grows"
    return LeakMetrics(significant(device + host, 3), where)


def _windows(run: LongRun, conditions: Conditions, leaked_before: bool) -> list[_Growth]:
    """Windows of calls follow each other until one keeps nothing, or a limit is reached."""
    device = conditions.device
    room = device.least(min(_FILLING_BYTES, device.memory.free() // 4))
    deadline = run.elapsed + run.budget
    run.budget = math.inf
    least_batches = len(run.times)
    windows = [_growth(conditions, *run.first_window)]
    kept = 0.0
    is_last = False
    while max(windows[-1]) >= params.LEAST_LEAK_BYTES and not (is_last or run.has_ended):
        rate = sum(map(abs, windows[-1]))
        is_spent = run.calls > _FILLING_CALLS or kept > room or run.elapsed > deadline
        is_last = len(windows) > 1 and bool(is_spent or leaked_before)
        affordable = int(room / 8 / rate / run.batch_calls)
        batches = min(max(least_batches, len(run.times) // 4), affordable)
        before = run.held(collect=is_last)
        run.take(max(batches, 1), conditions.max_time / 8)
        windows.append(_growth(conditions, before, run.held(collect=is_last)))
        kept += rate * (run.calls - before.calls)
    return windows


def _growth(conditions: Conditions, before: Held, after: Held) -> _Growth:
    """Of the rank that keeps most."""
    calls = max(after.calls - before.calls, 1)
    heap = after.heap - before.heap
    objects = max(after.objects - before.objects, 0)
    host = heap if heap > _NOISE_BYTES else 0
    if objects > _NOISE_BYTES or calls >= _EXACT_CALLS:
        host += objects
    buffered = max(after.buffered - before.buffered, 0)
    device = after.device - before.device - buffered
    host -= buffered
    return _Growth(conditions.most(device / calls), conditions.most(host / calls))
