"""A stand-in for `torch.cuda`, with real queues and a virtual clock.

A kernel takes effect only when something waits for it, so a missing synchronize or a missing
event gives stale values every time.
"""

import collections
import contextlib
import weakref
from types import ModuleType, SimpleNamespace

import torch

from pytest_devperf import DeviceType
from pytest_devperf.devices.accelerator import Accelerator

LAUNCH_SECONDS = 10e-6


class Hang(BaseException):
    """Raised where the real thing would never return."""


class Queue:
    gpu = None  # each device has a subclass

    def __init__(self, index=0, priority=0):
        self.items, self.time = collections.deque(), 0.0
        self.gpu.queues.append(self)

    def put(self, action):
        self.items.append((self.gpu.host, action))

    def step(self):
        launched, action = self.items.popleft()
        self.time = max(self.time, launched)
        action()

    def __enter__(self):  # native in torch, so it calls no Python function of the module
        self._outer, self.gpu.current = self.gpu.current, self

    def __exit__(self, *error):
        self.gpu.current = self._outer

    def query(self):
        return not self.items

    def wait_event(self, event):
        mark = event.mark
        self.put(lambda: setattr(self, "time", max(self.time, reach(mark))))

    def wait_stream(self, other):
        event = Event(self.gpu)
        event.record(other)
        self.wait_event(event)


def reach(mark):
    while mark.time is None:
        mark.queue.step()
    return mark.time


class Event:
    def __init__(self, gpu):
        self.gpu = gpu

    def record(self, queue=None):
        queue = queue or self.gpu.current
        mark = self.mark = SimpleNamespace(queue=queue, time=None, awaited=False)
        queue.put(lambda: setattr(mark, "time", queue.time))

    def synchronize(self):
        self.mark.awaited = True
        self.gpu.host = max(self.gpu.host, reach(self.mark))

    def query(self):
        done = reach(self.mark) <= self.gpu.host
        self.synchronize()  # or a loop that polls would never see the clock move
        return done

    def elapsed_time(self, end):
        if self.gpu.like_mps and end.mark.awaited:
            raise Hang("MPS waits a second time for a signal that comes once")
        if self.mark.time is None or end.mark.time is None:
            raise RuntimeError("both events must have completed")
        return (end.mark.time - self.mark.time) * 1e3


class Graph:
    def __init__(self, gpu):
        self.gpu, self.kernels = gpu, []
        gpu.graphs.add(self)

    def reset(self):
        self.gpu.graphs.discard(self)

    def capture_begin(self, pool):
        self.gpu.capturing = self

    def capture_end(self):
        self.gpu.capturing = None

    def pool(self):
        return 0

    def replay(self):
        for seconds, effect in self.kernels:
            self.gpu.kernel(seconds, effect, launch=0)


class Gpu(ModuleType):
    def __init__(self, like_mps=False):
        super().__init__("simulated")
        self.like_mps, self.graphs, self.current_index = like_mps, weakref.WeakSet(), 0
        self.Stream = type("Stream", (Queue,), {"gpu": self})
        self.host, self.queues, self.capturing = 0.0, [], None
        self.current = self.Stream()
        if like_mps:
            self._sleep = None

    def kernel(self, seconds, effect=lambda: None, launch=LAUNCH_SECONDS):
        if self.capturing:
            self.capturing.kernels.append((seconds, effect))
            return
        self.host += launch
        queue = self.current
        queue.put(lambda: (effect(), setattr(queue, "time", queue.time + seconds)))

    def synchronize(self):
        if self.capturing:
            raise RuntimeError("operation not permitted when stream is capturing")
        for queue in reversed(self.queues):  # the newest first, to upset any lucky order
            while queue.items:
                queue.step()
            self.host = max(self.host, queue.time)

    @contextlib.contextmanager
    def stream(self, queue):
        before = self.current
        self.set_stream(queue)
        try:
            yield
        finally:
            self.set_stream(before)

    def set_stream(self, queue):
        self.current = queue

    def current_stream(self, index):
        return self.current

    def _sleep(self, cycles):
        self.kernel(cycles / 1e9)

    def get_device_properties(self, index):
        return SimpleNamespace(name="Simulated", total_memory=1 << 30, L2_cache_size=1 << 16)

    def set_device(self, index):
        self.current_index = index

    def Event(self, enable_timing):
        return Event(self)

    def Graph(self):
        return Graph(self)


class SimulatedDevice(Accelerator):
    """The real accelerator backend. Its tensors are the CPU's."""

    def __init__(self, kind="simulated", collectives="", index=None):
        self.gpu = Gpu(like_mps=kind == "mps")
        super().__init__(DeviceType(kind, collectives), torch.device("cpu", index), 1, self.gpu)

    def now(self):
        return self.gpu.host

    def probe(self):
        return {"memory": 1e-5}

    def host_probe(self):
        return 1e-5

    _probe_device = probe
