"""The `leak` check: whether each call keeps memory that the baseline's didn't."""

import math
from typing import TYPE_CHECKING, NamedTuple

from ..records.finding import Finding
from ..records.observation import Observation
from ..stats import parameters as params
from ..units import GIB, KIB, counted, format_size, significant
from .check import Check, size_growth
from .evidence import Evidence

if TYPE_CHECKING:
    from ..observing.long_run import Held, LongRun
    from ..observing.subject import Subject

_LEAST_BYTES = 24  # one small object for each call
_FACTOR = 2.0  # over a baseline that leaks too
_FILLING_CALLS = 4096  # a cache that holds more entries than this counts as a leak
_FILLING_BYTES = GIB  # and so does one that holds more memory
_NOISE_BYTES = 16 * KIB  # a heap grows by so much by chance
_EXACT_CALLS = 50  # over fewer, a few more small objects may be chance too


class _Growth(NamedTuple):
    """Bytes for each call."""

    device: float
    host: float


class Leak(Check):
    name = "leak"

    def observe(self, subject: "Subject") -> Observation:
        if subject.is_builtin_operator:
            return Observation({"bytes": 0.0})
        run = subject.long_run
        last_two = self._windows(subject, run)[-2:]
        device = max(min(window.device for window in last_two), 0)
        host = max(min(window.host for window in last_two), 0)
        if max(device, host) < _LEAST_BYTES:
            return Observation({"bytes": 0.0})
        where = "on the device" if device > host else "on the host"
        remark = f"{where}, still after {counted(run.calls, 'call')}"
        holders = [
            name for name in (*run.state.growing, *run.changed) if name.strip("[]0123456789")
        ]
        if holders:
            remark += f"; {holders[0]} grows"
        return Observation({"bytes": significant(device + host, 3)}, {"bytes": remark}, varies=True)

    def _windows(self, subject: "Subject", run: "LongRun") -> list[_Growth]:
        """Windows of calls follow each other until one keeps nothing, or a limit is reached."""
        device = subject.conditions.device
        leaked_before = subject.expected.get(self.name, {}).get("bytes")
        room = device.least(min(_FILLING_BYTES, device.memory.free() // 4))
        deadline = run.elapsed + run.budget
        run.budget = math.inf
        least_batches = len(run.times)
        windows = [_growth(subject, *run.first_window)]
        kept = 0.0
        is_last = False
        while max(windows[-1]) >= _LEAST_BYTES and not (is_last or run.has_ended):
            rate = sum(map(abs, windows[-1]))
            is_spent = run.calls > _FILLING_CALLS or kept > room or run.elapsed > deadline
            is_last = len(windows) > 1 and bool(is_spent or leaked_before)
            affordable = int(room / 8 / rate / run.batch_calls)
            batches = min(max(least_batches, len(run.times) // 4), affordable)
            before = run.held(collect=is_last)
            run.take(max(batches, 1), subject.conditions.max_time / 8)
            windows.append(_growth(subject, before, run.held(collect=is_last)))
            kept += rate * (run.calls - before.calls)
        return windows

    def judge(self, evidence: Evidence) -> Finding | None:
        compared = evidence.observed(self.name, "bytes")
        if not compared:
            return None
        before, seen = compared
        least = min(seen, key=lambda each: each.figures["bytes"])
        old = before["bytes"]
        new = least.figures["bytes"]
        figures = {"baseline_bytes_per_call": old, "bytes_per_call": new}
        reason = f"leak: each call keeps {format_size(new) if new else 'nothing'}"
        reason += f", and kept {format_size(old) if old else 'none'}"
        allowed = _FACTOR * old + _LEAST_BYTES if old else 0
        if new > allowed:
            reason += f": {least.remarks.get('bytes')}"
            settled = evidence.processes >= params.WITNESSES
            return self.finding("regressed", reason, figures, settled, size_growth(old, new))
        return self.finding("improved" if _FACTOR * new < old else "pass", reason, figures)


def _growth(subject: "Subject", before: "Held", after: "Held") -> _Growth:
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
    least = subject.conditions.device.least
    return _Growth(-least(-device / calls), -least(-host / calls))
