"""The accelerator backend's asynchronous logic, against the simulated device."""

import contextlib
import ctypes
import itertools

import pytest
import torch
from simulated_device import LAUNCH_SECONDS, SimulatedDevice

from pytest_devperf.calls.call import Call
from pytest_devperf.calls.conditions import Conditions
from pytest_devperf.calls.options import CaseOptions
from pytest_devperf.calls.prepared import Request
from pytest_devperf.cases.callable_case import CallableCase
from pytest_devperf.devices.published import published_peak
from pytest_devperf.errors import CaseError


@pytest.fixture
def device():
    return SimulatedDevice()


def measure(device, fn, *args, **options):
    case = CallableCase(Call(fn, args), Conditions(device, CaseOptions(**options)))
    with case.prepared(Request()) as prepared:
        return prepared.block().seconds, prepared.details()


def test_the_simulator_exposes_a_missing_wait(device):
    def outcome(wait):
        x, y = torch.zeros(1), torch.zeros(1)
        first, second = (device.streams[f"{name} {wait}"] for name in "ab")
        first.launch(device.gpu.kernel, 1e-3, lambda: x.fill_(1))
        if wait:
            second.wait_event(first.record_event())
        second.launch(device.gpu.kernel, 1e-3, lambda: y.copy_(x))
        assert x == 0
        device.synchronize()
        return y.item()

    assert (outcome(wait=False), outcome(wait=True)) == (0, 1)


def test_the_kernel_is_timed_and_not_its_launch(device):
    for seconds in (5e-3, LAUNCH_SECONDS / 5):
        timed, _ = measure(device, lambda x, s=seconds: device.gpu.kernel(s), torch.ones(4096))
        assert timed == pytest.approx(seconds, rel=0.01)


def test_a_host_that_stalls_now_and_then_is_not_timed(device):
    stalls = itertools.cycle([0, 0, 3e-3, 20e-3, 0, 1e-3, 5e-3])

    def stalling():
        device.gpu.host += next(stalls)
        device.gpu.kernel(400e-6)

    timer = device.queue_timer()
    times = [timer.time(stalling) for _ in range(30)]
    assert None in times
    assert list(filter(None, times)) == pytest.approx([400e-6] * (30 - times.count(None)))


def test_a_slow_launch_is_left_out_whatever_the_batch_and_is_told(device):
    def slow_to_launch(x):
        device.gpu.kernel(2e-6, launch=1e-3)

    seconds, details = measure(device, slow_to_launch, torch.ones(4096))
    assert seconds == pytest.approx(2e-6)
    assert details["notes"][0].startswith("the host takes 1.00")


def test_a_call_that_waits_for_the_device_is_timed_whole_and_soon_gets_no_lead(device):
    def waiting(x):
        device.gpu.kernel(1e-3)
        device.gpu.synchronize()

    seconds, details = measure(device, waiting, torch.ones(4096))
    assert seconds == pytest.approx(1e-3 + LAUNCH_SECONDS)
    assert details["notes"][0].startswith("timed with its launches")
    assert device.gpu.host < 0.3


@pytest.mark.parametrize("way", ["module", "with", "accelerator"])
@pytest.mark.parametrize("seconds", [30e-6, 4e-3])
def test_work_on_a_side_stream_does_not_vanish(device, monkeypatch, seconds, way):
    foreign, usual = device.gpu.Stream(0), device.gpu.current
    monkeypatch.setattr(torch.accelerator, "set_stream", device.gpu.set_stream)

    @contextlib.contextmanager
    def by_accelerator():
        torch.accelerator.set_stream(foreign)
        yield
        torch.accelerator.set_stream(usual)

    ways = {"module": lambda: device.gpu.stream(foreign), "with": lambda: foreign}

    def on_foreign(x):
        with ways.get(way, by_accelerator)():
            device.gpu.kernel(seconds)

    assert measure(device, on_foreign, torch.ones(4096))[0] == pytest.approx(seconds)
    assert "__enter__" not in vars(device.gpu.Stream)


def test_a_plain_torch_stream_that_the_call_can_reach_is_timed(device, monkeypatch):
    plain, queue, usual = torch.Stream("cpu"), device.gpu.Stream(0), device.gpu.current
    monkeypatch.setattr(device.gpu.Stream, "__new__", lambda *_, **ids: queue, raising=False)
    monkeypatch.setattr(device.gpu.Stream, "__init__", lambda *_, **ids: None)

    def on_plain(x):
        device.gpu.current = plain and queue
        device.gpu.kernel(30e-6)
        device.gpu.current = usual

    assert measure(device, on_plain, torch.ones(4096))[0] == pytest.approx(30e-6)


def test_mps_is_timed_without_its_events():
    device = SimulatedDevice("mps")
    seconds, _ = measure(device, lambda x: device.gpu.kernel(4e-3), torch.ones(4096))
    assert seconds == pytest.approx(4e-3, rel=0.01)
    stream = device.streams["compute"]
    start, _, end = stream.record_event(), stream.launch(torch.rand, 8), stream.record_event()
    assert start.elapsed_time(end) == start.elapsed_time(end)


def test_a_result_that_later_replays_overwrite_is_made_again(device):
    x, pool = torch.ones(4096), bytearray(4 * 4096)
    address = (ctypes.c_char * len(pool)).from_buffer(pool)

    def replayed(x):
        return torch.frombuffer(address, dtype=torch.float32).copy_(2 * x)

    case = CallableCase(Call(replayed, (x,)), Conditions(device, CaseOptions()))
    with case.prepared(Request(thorough=False)) as prepared:
        prepared.block()
        replayed(torch.zeros(4096))  # as a rival that shares the graphs' pool does
    assert (case.value == 2).all()


def test_a_stream_that_python_never_sees_is_timed_by_the_wait_for_it(device):
    hidden = device.gpu.Stream(0)

    def on_hidden(x):
        before, device.gpu.current = device.gpu.current, hidden
        device.gpu.kernel(4e-3)
        device.gpu.current = before

    assert measure(device, on_hidden, torch.ones(4096))[0] == pytest.approx(4e-3, rel=0.01)


def test_a_full_queue_does_not_hide_work_on_the_host(device):
    def on_host():
        device.gpu.host += 1e-3

    assert measure(device, on_host)[0] == pytest.approx(1e-3)


def test_side_streams_are_timed_until_they_finish(device):
    foreign = device.gpu.Stream(0)

    def on_foreign():
        with device.gpu.stream(foreign):
            device.gpu.kernel(4e-3)

    def on_two():
        for name in ("h2d", "compute"):
            device.streams[name].launch(device.gpu.kernel, 4e-3)

    for fn in (on_foreign, on_two):
        assert measure(device, fn)[0] == pytest.approx(4e-3, rel=0.01)


def test_a_write_that_is_still_queued_is_seen_and_undone(device):
    x = torch.ones(64)
    case = CallableCase(
        Call(lambda x: device.gpu.kernel(1e-3, lambda: x.mul_(2)), (x,)),
        Conditions(device, CaseOptions(cache="warm")),
    )
    with case.prepared(Request()) as prepared:
        prepared.block()
    device.synchronize()
    assert case.work.write_bytes == 256
    assert (x == 2).all()


def test_a_graph_replays_without_launches(device):
    def many():
        for _ in range(50):
            device.gpu.kernel(1e-6)

    assert measure(device, many)[0] == pytest.approx(50 * LAUNCH_SECONDS, rel=0.01)
    assert measure(device, many, graph=True)[0] == pytest.approx(50e-6)
    with pytest.raises(CaseError, match=r"can't be captured .*not permitted.*leave out graph=True"):
        measure(device, device.gpu.synchronize, graph=True)


def test_throttled_batches_are_dropped_and_reported(device):
    calls, state = itertools.count(), {"slow": False}

    def kernel():
        state["slow"] = 3 <= next(calls) < 23
        device.gpu.kernel(8e-3 if state["slow"] else 4e-3)

    device.throttled = lambda: state["slow"]
    seconds, details = measure(device, kernel)
    assert seconds == pytest.approx(4e-3, rel=0.01)
    assert details["notes"] == ["the device was throttled: 20 batches at a low clock were dropped"]


def test_published_peaks():
    names = ["NVIDIA H100 80GB HBM3", "NVIDIA A10", "NVIDIA L40S", "NVIDIA L4"]
    assert [published_peak(name)[0] for name in names] == [3350, 600.2, 864, 300]
    for name in ("NVIDIA A10G", "NVIDIA A100-SXM4-40GB", "NVIDIA H200 MIG 1g.18gb"):
        assert published_peak(name) is None
