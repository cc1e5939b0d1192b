"""The doctor's checks. They are copied to a scratch folder, and run there as a user's tests."""

import functools
import json
from collections.abc import Callable
from typing import Any

import pytest
import torch

from pytest_devperf import clock
from pytest_devperf.cli.doctor.advice import advice
from pytest_devperf.devices import device_class, open_device
from pytest_devperf.devices.protocol import Device
from pytest_devperf.errors import Unsupported

Report = Callable[[str, object], None]
KERNELS: dict[str, Callable[..., tuple[Any, ...]]] = {
    "add": lambda rand, n: (torch.add, rand(n << 20), rand(n << 20)),
    "sum": lambda rand, n: (torch.sum, rand(n << 21)),
    "gemm": lambda rand, n: (torch.mm, rand(384 * n, 384), rand(384, 384 * n)),
    "softmax": lambda rand, n: (functools.partial(torch.softmax, dim=-1), rand(256 * n, 1024)),
    "tiny": lambda rand, n: (torch.mul, rand(1024), rand(1024)),
}


@pytest.fixture
def device(device_context: Any) -> Device:
    return open_device(str(device_context.device), threads=1)


def _size(device: torch.device) -> int:
    return 1 if device.type == "cpu" else 8


def test_timers(device: Device, record_property: Report) -> None:
    record_property("device", f"{device.device}, of the class {device_class(device)}")
    record_property("advice", json.dumps(list(advice(device))))
    side = 384 * _size(device.device)
    x = torch.rand(2, side, side, device=device.device)

    def work(calls: int) -> None:
        for _ in range(calls):
            torch.mm(x[0], x[0], out=x[1])

    def on_the_host() -> float:
        device.synchronize()
        start = clock.now()
        work(16)
        device.synchronize()
        return clock.now() - start

    rounds = [
        (device.time(lambda: work(4)), device.time(lambda: work(16)), on_the_host())
        for _ in range(8)
    ]
    few, many, host = map(min, zip(*rounds, strict=True))
    said = f"4 times the work reads {many / few:.2f} times, and {many / host:.2f} of the wall clock"
    if not (2 < many / few < 8 and 0.5 < many / host < 2):
        pytest.fail(said, pytrace=False)
    record_property("result", said)


def test_streams(device_context: Any, streams: Any, record_property: Report) -> None:
    x = torch.ones(512, 512, device=device_context.device)
    product = torch.zeros_like(x)
    device_context.synchronize()
    start = streams["compute"].record_event()
    streams["compute"].launch(torch.mm, x, x, out=product)
    end = streams["compute"].record_event()
    streams["other"].wait_event(end)
    least = streams["other"].launch(torch.amin, product)
    streams["other"].synchronize()
    assert least.result().item() == 512, "a stream didn't wait for another's event"
    assert start.elapsed_time(end) > 0, "no time passed between two events"
    record_property("result", "one stream waits for another's event")


def test_graphs(device: Device, record_property: Report) -> None:
    x = torch.zeros(1024, device=device.device)
    try:
        replay = device.captured(lambda: x.add_(1))
    except Unsupported:
        pytest.skip(f"{device.device} has none")
    for _ in range(3):
        device.time(replay)
    assert x.sum().item() == 3 * len(x), "three replays didn't do the work three times"
    record_property("result", "a captured call replays")


def test_ranks(devperf: Any, record_property: Report) -> None:
    devperf.op("allreduce", [[1 << 16]], "float32", group=2)
    record_property("result", "two ranks agree on an allreduce")


@pytest.mark.parametrize("name", KERNELS)
def test_kernel(devperf: Any, device_context: Any, name: str) -> None:
    device = device_context.device
    devperf(*KERNELS[name](functools.partial(torch.rand, device=device), _size(device)))
