"""Whole cases on every backend. Only what they leave behind is checked, never their times."""

import pytest
import torch

from pytest_devperf.calls.call import Call
from pytest_devperf.calls.conditions import Conditions
from pytest_devperf.calls.options import CaseOptions
from pytest_devperf.calls.prepared import Request
from pytest_devperf.cases.callable_case import CallableCase
from pytest_devperf.errors import CaseError, OutOfMemory


def measure(device, fn, *args, **options):
    case = CallableCase(Call(fn, args), Conditions(device, CaseOptions(**options)))
    with case.prepared(Request()) as prepared:
        assert prepared.block().seconds > 0
        return prepared.description, prepared.details().get("notes", [])


@pytest.fixture
def x(device):
    return torch.ones(1 << 20, device=device.device)


def test_a_changed_input_ends_as_after_one_call(device, x):
    description, _ = measure(device, torch.Tensor.mul_, x, 2)
    assert (x == 2).all()
    assert description.work.total_bytes == 2 * x.nbytes


def test_the_trace_counts_the_devices_memory(cuda, x):
    trace = measure(cuda, torch.exp, x)[0].trace
    assert (trace.operators, trace.allocated_bytes) == ({"aten::exp": 1}, x.nbytes)


@pytest.mark.parametrize("wait", [torch.Tensor.item, lambda _: torch.cuda.synchronize()])
def test_a_failed_capture_leaves_later_cases_unharmed(cuda, x, wait):
    with pytest.raises(CaseError, match="can't be captured"):
        measure(cuda, lambda x: wait(x.sum()), x, graph=True)
    assert torch.rand_like(x).max() < 1
    measure(cuda, lambda x: x.mul_(2) + torch.rand_like(x), x, graph=True)
    assert (x == 2).all()
    before = cuda.memory.pool_size()
    torch.empty(1 << 30, dtype=torch.uint8, device=cuda.device)
    cuda.memory.release()
    assert cuda.memory.pool_size() <= before


def test_a_call_that_waits_says_so(cuda, x):
    _, notes = measure(cuda, lambda x: x.sum().item(), x)
    assert any(note.startswith("timed with its launches") for note in notes)


def test_tensors_on_the_wrong_device_are_pointed_out(cuda):
    [note] = measure(cuda, torch.exp, torch.ones(1 << 16))[0].notes
    assert note.endswith("use --devperf-device=cpu")


def test_running_out_of_memory_is_told_briefly(cuda, x):
    with pytest.raises(OutOfMemory, match=r"Tried to allocate [\d.]+ GiB\)$"):
        measure(cuda, lambda x: x.new_empty(1 << 40), x)
