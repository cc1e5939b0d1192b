"""A CPU whose clock moves only when a kernel says so. Loaded as a plugin, it replaces the real one.

Environment variables steer it, so that worker processes see the same machine:
SLOWDOWN multiplies the time of `kernel`, MACHINE that of everything, and probes too.
NEIGHBOUR multiplies every time that is taken, and neither the probes nor the call can see it.
With WHERE, cases have a breakdown, in which time passes by the number of steps and operators.

PYTEST_DONT_REWRITE
"""

import os
import sys

import pytest

from pytest_devperf import devices
from pytest_devperf.compat.torch_internals import timeline
from pytest_devperf.devices.cpu import Cpu
from pytest_devperf.devices.memory import CpuMemory
from pytest_devperf.devices.ranks.group_device import GroupDevice
from pytest_devperf.timing import engine, peaks
from pytest_devperf.timing.profiles import breakdown


class Clock:
    now = 0.0


def factor(name):
    return float(os.environ.get(name, 1))


def spend(microseconds):
    Clock.now += microseconds * 1e-6 * factor("MACHINE")


def kernel(x, microseconds=1000):
    spend(microseconds * factor("SLOWDOWN"))
    return x + 1


def steady(x, microseconds=1000):
    spend(microseconds)
    return x + 1


def in_worker():
    return "pytest_devperf.plugin.worker.main" in sys.modules


class SteadyMemory(CpuMemory):
    def pool_size(self):
        return 0


class VirtualCpu(Cpu):
    def __init__(self, device, threads):
        super().__init__(device, threads)
        self.name, self.traits = "Virtual", (f"{threads}t",)
        self.cache_bytes = 64 << 10
        self.flushes = 0
        self.memory = SteadyMemory()

    def now(self):
        return Clock.now

    def time(self, work):
        start = Clock.now
        work()
        self.streams.synchronize()
        if Clock.now == start:  # real torch calls take a millisecond each time
            spend(1000)
        return (Clock.now - start) * factor("NEIGHBOUR")

    def flush_cache(self):
        self.flushes += 1

    def probe(self):
        return {"dispatch": 1e-5 * factor("MACHINE"), "memory": 2e-5 * factor("MACHINE")}

    def relocate(self, step):
        pass


def counted_timeline(profile):
    """The profiler's events, with a microsecond from each start or end to the next."""
    events = timeline(profile)
    spans = [(event.start_ns, event.start_ns + event.duration_ns) for event in events]
    ticks = {
        ns: 1000 * tick for tick, ns in enumerate(sorted({ns for span in spans for ns in span}))
    }
    return [
        event._replace(start_ns=ticks[start], duration_ns=ticks[end] - ticks[start])
        for event, (start, end) in zip(events, spans, strict=True)
    ]


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    devices.BACKENDS["cpu"] = VirtualCpu
    config.add_cleanup(lambda: devices.BACKENDS.update(cpu=Cpu))
    # Here a batch of real calls takes a millisecond whatever its size, so a larger one is waste.
    patch = pytest.MonkeyPatch()
    patch.setattr(GroupDevice, "batch_seconds", Cpu.batch_seconds)
    patch.setattr(peaks, "SIDES", (64,))
    patch.setattr(breakdown, "timeline", counted_timeline)
    if not os.environ.get("WHERE"):
        patch.setattr(engine, "breakdown_of", lambda *arguments: ())
    config.add_cleanup(patch.undo)
