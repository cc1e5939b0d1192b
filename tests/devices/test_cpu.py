import platform
import subprocess
import sys

import pytest
import torch

from pytest_devperf import clock
from pytest_devperf.calls.global_state import threads_set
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
    monkeypatch.setattr(clock, "now", lambda: len(calls) * (running + sleeping + preempted))
    monkeypatch.setattr(clock, "cpu_time", lambda: len(calls) * running)
    monkeypatch.setattr(host, "seconds_without_a_core", lambda: len(calls) * preempted)
    device = cpu.Cpu(torch.device("cpu"), threads)
    with threads_set(threads):
        times = [device.time(lambda: calls.append(1)) for _ in range(2)]
    assert times[1] == pytest.approx(expected)


HEAP_CHECK = """
import torch
from pytest_devperf.devices import heap

def faults(mebibytes):
    before = heap.usage()[0]
    blocks = [torch.zeros(size << 20, dtype=torch.uint8) for size in mebibytes]
    del blocks
    return heap.usage()[0] - before

torch.set_num_threads(1)
heap.settle()
first = faults([16] * 8)
with heap.large_blocks_fresh():
    large = min(faults([40]) for _ in range(3))
print(first, faults([15] * 6), large)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc's allocator")
def test_one_cases_pages_serve_the_next_but_never_a_large_block():
    output = subprocess.check_output([sys.executable, "-c", HEAP_CHECK])
    first, again, large = map(int, output.split())
    assert again < first / 8
    assert large > first / 8


RESTORE_CHECK = """
import ctypes
from pytest_devperf.devices import heap

def kept_after_freeing():
    libc, before = heap._glibc(), heap.resident_pages()
    blocks = [ctypes.memset(libc.malloc(8 << 20), 1, 8 << 20) for _ in range(16)]
    for block in reversed(blocks):
        libc.free(block)
    return (heap.resident_pages() - before) * 4096 >> 20

heap.settle()
settled = kept_after_freeing()
heap.restore()
print(settled, kept_after_freeing())
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is about glibc's allocator")
def test_after_a_run_freed_memory_goes_back_to_the_system_again():
    output = subprocess.check_output([sys.executable, "-c", RESTORE_CHECK])
    settled, restored = map(int, output.split())
    assert settled > 120
    assert restored <= 64
