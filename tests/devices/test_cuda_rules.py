"""What CUDA and torch really do, taught to stand-ins. No GPU has confirmed these."""

import dataclasses
import sys
import weakref
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from simulated_device import SimulatedDevice

from pytest_devperf.calls.call import Call
from pytest_devperf.calls.conditions import Conditions
from pytest_devperf.calls.options import CaseOptions
from pytest_devperf.calls.prepared import Request
from pytest_devperf.cases.callable_case import CallableCase
from pytest_devperf.cases.operator_case import OperatorCase
from pytest_devperf.compat.torch_internals import lower_right_bias
from pytest_devperf.counting.recorder import is_recording
from pytest_devperf.devices import nvidia
from pytest_devperf.ops import Catalogue
from pytest_devperf.timing.reported_waits import reported_waits
from pytest_devperf.verdicts.baselines.store import stored_class


@pytest.fixture
def device():
    return SimulatedDevice()


def measure(device, fn, *args, **options):
    case = CallableCase(Call(fn, args), Conditions(device, CaseOptions(**options)))
    with case.prepared(Request(checks=("time", "work"))) as prepared:
        block = prepared.block()
    return SimpleNamespace(
        seconds=block.seconds, probes=block.probes, value=case.value, info=prepared.description
    )


class GraphTrees:
    """In `reduce-overhead`, a replay takes the last outputs' memory, unless a backward is due."""

    __slots__ = "gpu", "last", "pool", "running_forwards_with_pending_backwards"

    def __init__(self, gpu):
        self.gpu, self.pool, self.last = gpu, bytearray(4 << 18), []
        self.running_forwards_with_pending_backwards = False

    def run(self, x, needs_backward):
        alive = [output for reference in self.last if (output := reference()) is not None]
        is_held_up = alive and self.running_forwards_with_pending_backwards
        self.gpu.kernel(5e-3 if is_held_up else 1e-3)
        for output in () if is_held_up else alive:
            output.is_overwritten = True
        self.running_forwards_with_pending_backwards = needs_backward
        output = torch.frombuffer(self.pool, dtype=torch.float32).copy_(x)
        self.last = [weakref.ref(each) for each in (*(alive if is_held_up else ()), output)]
        return output


@pytest.mark.parametrize("needs_backward", [False, True])
def test_a_compiled_graph_replays_and_its_result_stays_valid(device, monkeypatch, needs_backward):
    def guarded(method):
        def access(tensor):
            if getattr(tensor, "is_overwritten", False):
                raise RuntimeError("this output has been overwritten by a subsequent run")
            return method(tensor)

        return access

    for name in ("data_ptr", "untyped_storage", "detach"):
        monkeypatch.setattr(torch.Tensor, name, guarded(getattr(torch.Tensor, name)))
    trees = GraphTrees(device.gpu)
    module = SimpleNamespace(get_manager=lambda index, create_if_none_exists: trees)
    monkeypatch.setitem(sys.modules, "torch._inductor.cudagraph_trees", module)
    case = measure(
        device, lambda x: trees.run(x, needs_backward), torch.ones(1 << 18), restore=False
    )
    assert case.seconds == pytest.approx(1e-3, rel=0.01)
    assert case.value.detach().sum() == 1 << 18


def test_a_model_that_fills_most_of_the_device_is_measured(device):
    model = torch.nn.Linear(1024, 1024).requires_grad_(False)
    device.memory.free = lambda: model.weight.nbytes // 4
    case = measure(device, lambda x: (device.gpu.kernel(1e-3), model(x)), torch.ones(1, 1024))
    assert case.seconds == pytest.approx(1e-3, rel=0.01)


def test_a_call_that_fits_only_when_it_is_compiled_is_timed_without_counts(device):
    def fused(x):
        if is_recording():
            raise torch.OutOfMemoryError("CUDA out of memory")
        device.gpu.kernel(1e-3)
        return x @ x

    case = measure(device, fused, torch.ones(64, 64))
    assert (case.seconds, case.info.counts) == (pytest.approx(1e-3, rel=0.01), None)


def test_a_captured_backward_pass_has_its_accumulators_on_the_capturing_stream(device):
    streams = []

    class Accumulating(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            device.gpu.kernel(1e-3)
            return x.clone()

        @staticmethod
        def backward(context, gradient):
            streams.append(device.gpu.current)
            if device.gpu.capturing and device.gpu.current is not streams[0]:
                raise RuntimeError("operation would make the legacy stream depend on a capture")
            return gradient

    case = measure(
        device, Accumulating.apply, torch.ones(4096), timed="full", graph=True, restore=False
    )
    assert case.seconds == pytest.approx(1e-3, rel=0.02)


def test_loading_an_operators_kernel_isnt_taken_for_its_time(device):
    loading = iter([0.5])

    def zero(tensor):
        device.gpu.host += next(loading, 0)
        device.gpu.kernel(20e-6)
        return tensor.zero_()

    operator = dataclasses.replace(Catalogue().find("memset"), call=zero)
    problem = operator.problem([[4096]], "float32", {})
    case = OperatorCase(operator, problem, Conditions(device, CaseOptions()))
    with case.prepared(Request(thorough=False, call_limit=0.3)) as prepared:
        assert prepared.description.call_seconds == pytest.approx(20e-6, rel=0.1)


@pytest.mark.parametrize(
    ("stored", "found"),
    [
        (["40gib"], "40gib"),
        (["39gib", "40gib"], "39gib"),
        (["80gib", "20gib"], "39gib"),
        (["40gib-nccl-1x2"], "39gib"),
    ],
)
def test_a_card_finds_its_baselines_whatever_its_driver_keeps(tmp_path, stored, found):
    for size in stored:
        (tmp_path / f"cuda-a100-108cu-{size}.json").touch()
    (tmp_path / "cuda-a100-14cu-38gib.json").touch()
    assert stored_class(tmp_path, "cuda-a100-108cu-39gib") == f"cuda-a100-108cu-{found}"


@pytest.mark.parametrize(
    ("requested", "allocated"),
    [(1000, 1024), (3000, 1000), (0, 1000)],
    ids=["a larger free block", "a delayed free", "cudaMallocAsync"],
)
def test_the_peak_doesnt_depend_on_the_allocator(device, requested, allocated):
    counts = {
        name: {"all": {"current": 0, "peak": 0}} for name in ("requested_bytes", "allocated_bytes")
    }
    device.gpu.memory_stats_as_nested_dict = lambda index: counts
    device.gpu.reset_peak_memory_stats = lambda index: None

    def work():
        counts["requested_bytes"]["all"]["peak"] = requested
        counts["allocated_bytes"]["all"]["peak"] = allocated

    assert device.memory.peak_of(work) == 1000


def test_waits_that_the_debug_mode_leaves_out_are_counted(monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_sync_debug_mode", lambda: 0)
    monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", lambda mode: None)
    monkeypatch.setattr(torch.accelerator, "synchronize", lambda: None)
    event = torch.Event("cpu")

    def work():
        torch.accelerator.synchronize()
        event.synchronize()

    assert [name for name, _ in reported_waits(work)] == ["synchronize"] * 2


@pytest.mark.parametrize(
    ("megahertz", "reasons", "expected"),
    [(900, 0x2, False), (900, 0x0, False), (900, 0x20, True), (1900, 0x4, False)],
    ids=["an application clock", "a locked clock", "heat", "a small cut for power"],
)
def test_only_power_or_heat_is_throttling(monkeypatch, megahertz, reasons, expected):
    nvml = SimpleNamespace(nvmlDeviceGetCurrentClocksThrottleReasons=lambda handle: reasons)
    monkeypatch.setitem(sys.modules, "pynvml", nvml)
    monkeypatch.setattr(torch.cuda, "_get_pynvml_handler", lambda index: None)
    monkeypatch.setattr(torch.cuda, "clock_rate", lambda index: megahertz)
    monkeypatch.setattr(nvidia, "attribute", lambda index, which: 1_980_000)
    assert nvidia.throttle_check(0)() is expected


@pytest.mark.parametrize("waits", [False, True])
def test_a_step_that_is_timed_with_its_launches_has_a_probe_of_the_host(device, waits):
    def step(x):
        device.gpu.kernel(100e-6)
        if waits:
            device.gpu.synchronize()

    assert ("dispatch" in measure(device, step, torch.ones(4096)).probes) == waits


def test_the_causal_bias_takes_no_memory():
    bias = lower_right_bias(4, 8)
    q, k = torch.randn(1, 1, 4, 8), torch.randn(1, 1, 8, 8)
    masks = bias, torch.ones(4, 8, dtype=torch.bool).tril(4)
    torch.testing.assert_close(*(F.scaled_dot_product_attention(q, k, k, mask) for mask in masks))
    with torch._C.DisableTorchFunctionSubclass():
        assert bias.untyped_storage().nbytes() == 0
