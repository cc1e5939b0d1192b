import pytest
import torch

from pytest_devperf.devices import cpu, host


@pytest.mark.parametrize(
    ("threads", "running", "sleeping", "preempted", "expected"),
    [
        (1, 0.010, 0, 0.015, 0.010),
        (1, 0.001, 0.009, 0.002, 0.010),
        (1, 0.0001, 0, 0.0001, 0.0002),
        (2, 0.010, 0, 0.015, 0.025),
    ],
)
def test_a_long_call_is_not_charged_for_another_processs_turn(
    monkeypatch, threads, running, sleeping, preempted, expected
):
    calls = []
    monkeypatch.setattr(cpu, "perf_counter", lambda: len(calls) * (running + sleeping + preempted))
    monkeypatch.setattr(cpu, "process_time", lambda: len(calls) * running)
    monkeypatch.setattr(host, "seconds_without_a_core", lambda: len(calls) * preempted)
    device = cpu.Cpu(torch.device("cpu"), threads)
    times = [device.time(lambda: calls.append(1)) for _ in range(2)]
    assert times[1] == pytest.approx(expected)
