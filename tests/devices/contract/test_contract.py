"""What the engine relies on from every backend."""

import math
import os
import socket

import torch

from pytest_devperf.devices import device_class, software
from pytest_devperf.timing.peaks import host_link_peak, memory_peak


def test_describes_itself(device):
    assert device.name
    assert device.cache_bytes > 0
    assert device.memory.free() > 0
    assert set(device.probe_versions) <= software(device).keys()
    assert device_class(device).startswith(device.device.type)
    assert socket.gethostname().lower() not in device_class(device).split("-")


def test_time_runs_the_work_once_and_to_its_end(device):
    x = torch.zeros(1 << 20, device=device.device)
    assert 0 < device.time(lambda: x.add_(1)) < math.inf
    assert (x == 1).all()


def test_probes_are_the_same_each_time(device):
    first, second = device.probe(), device.probe()
    assert first.keys() == second.keys()
    assert min(first.values()) > 0


def test_housekeeping_leaves_no_mark(device):
    cores = getattr(os, "sched_getaffinity", lambda pid: None)
    before = cores(0)
    with device.selected():
        x = torch.ones(100, device=device.device)
        for step in range(3):
            device.relocate(step)
        device.flush_cache()
        device.memory.release()
        device.synchronize()
    assert x.sum() == 100
    assert cores(0) == before
    assert device.memory.pool_size() >= 0


def test_limits(device):
    assert memory_peak(device).source.partition(";")[0] in {
        f"measured ({k})" for k in ("read", "copy", "triad")
    }
    assert host_link_peak(device).gbps > 0
