"""What the checks beside the time observe, on a CPU and on CUDA. None of it is a time."""

import collections

import pytest
import releases
import torch
from measuring import measure_on
from waits import WAITS, call_of

from pytest_devperf.counting.metrics import waits_in
from pytest_devperf.counting.recorder import record
from pytest_devperf.timing.reported_waits import reported_waits


@pytest.fixture(autouse=True)
def _known_backend(device):
    if device.device.type not in ("cpu", "cuda"):
        pytest.skip("the expected counts are CUDA's")


def observed(device, check, fn, *args, **options):
    case = measure_on(device, fn, *args, checks=(check,), options={"max_time": 10, **options})
    return case.description.observations.metrics.by_check.get(check)


@pytest.mark.parametrize(("expression", "count"), WAITS.items(), ids=list(WAITS))
def test_waits_are_counted_as_cuda_reports_them(device, expression, count):
    call = call_of(expression, device.device)
    if device.device.type == "cuda":
        assert len(reported_waits(call)) == count
    if device.device.type == "cpu" and expression == "x.to('cpu')":
        count = 0  # there it can't be told from a copy to the device
    assert len(waits_in(record(call, device).trace)) == count


@pytest.mark.parametrize(
    "compiled", [False, pytest.param(True, marks=releases.counts_compiled_code)]
)
def test_a_wait_is_named_with_its_operator_and_line(device, compiled):
    def scaled(x):
        y = x.sin()
        return y * y.max().item()

    fn = torch.compile(scaled, backend="eager") if compiled else scaled
    seen = observed(device, "syncs", fn, torch.ones(64, device=device.device))
    [remark] = [site.description for site in seen.sites]
    assert remark.startswith("aten::item at ")
    assert remark.endswith(f"test_checks.py:{scaled.__code__.co_firstlineno + 2}")


def test_a_wait_in_a_backward_pass_or_a_custom_operator_counts(device):
    @torch.library.custom_op(f"devperf_{device.device.type}::scaled", mutates_args=())
    def scaled(x: torch.Tensor) -> torch.Tensor:
        return x * x.max().item()

    scaled.register_autograd(lambda context, gradient: gradient * gradient.tolist()[0])
    x = torch.ones(64, device=device.device, requires_grad=True)
    assert observed(device, "syncs", lambda: scaled(x).sum().backward()).count == 2


def test_the_peak_is_exact_whatever_the_allocator_holds(device):
    x = torch.ones(3 << 17, device=device.device)
    torch.empty(x.nbytes + (1 << 19), dtype=torch.uint8, device=device.device)  # a roomy free block
    seen = observed(device, "memory", lambda x: x.sin().cos(), x)
    assert seen.peak_bytes == 2 * x.nbytes


@pytest.mark.parametrize("most", [None, 150])
def test_a_leak_of_tensors_is_told_from_a_cache(device, most):
    x, kept = torch.ones(1 << 12, device=device.device), collections.deque(maxlen=most)
    seen = observed(device, "leak", lambda x: kept.append(x + 1), x)
    assert seen.bytes == pytest.approx(0 if most else x.nbytes, rel=0.1)
    assert len(kept) == 1


@pytest.mark.parametrize("graph", [False, True])
def test_launching_is_observed_unless_the_call_waits(cuda, graph):
    x = torch.ones(1 << 12, device=cuda.device)
    assert observed(cuda, "launch", torch.exp, x, graph=graph).us > 0
    assert observed(cuda, "launch", lambda x: x.sum().item(), x) is None
