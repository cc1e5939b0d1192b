"""Real callables on the virtual clock: their bytes, their cache, and what they leave behind."""

import dataclasses
import functools
import gc
import random

import pytest
import torch
from measuring import Log, measure
from torch import nn
from virtual_machine import VirtualCpu, spend

from pytest_devperf.calls.call import Call
from pytest_devperf.calls.conditions import Conditions
from pytest_devperf.calls.options import CaseOptions
from pytest_devperf.calls.prepared import Request
from pytest_devperf.cases.callable_case import CallableCase
from pytest_devperf.errors import Infeasible, OutOfMemory, OverMemoryBudget

KIB = 1024


def floats(kibibytes=4):
    return torch.rand(kibibytes * 256)


@dataclasses.dataclass
class Batch:
    x: torch.Tensor


def test_byte_counts():
    x, y = floats(), floats()
    assert measure(torch.add, x, y).traffic == (8, 4)
    assert measure(torch.add, x, x).traffic == (4, 4)
    assert measure(torch.add, x, y, out=floats()).traffic == (8, 4)
    assert measure(torch.add, x, y, out=torch.empty(0)).traffic == (8, 4)
    assert measure(torch.neg, x.expand(8, -1)).traffic == (4, 32)
    assert measure(torch.add, x[:512], x[256:768]).traffic == (3, 2)
    assert measure(torch.neg, x[::2]).traffic == (2, 2)
    assert measure(functools.partial(torch.add, x), y).traffic == (8, 4)
    assert measure(lambda tree: {"sum": sum(tree["a"])}, {"a": [x, y]}).traffic == (8, 4)
    assert measure(lambda batch: -batch.x, Batch(x)).traffic == (4, 4)
    assert measure(x.add, y).traffic == (8, 4)
    assert measure(nn.Linear(32, 32, bias=False), x.view(32, 32)).traffic == (8, 4)
    assert measure(torch.neg, x, options={"read_bytes": 0, "write_bytes": KIB}).traffic == (0, 1)


def test_a_write_counts_however_it_is_made():
    def behind_torchs_back(x, y):
        x.numpy()[:] += 1

    assert measure(behind_torchs_back, floats(), floats()).traffic == (8, 4)
    assert measure(behind_torchs_back, *floats(8).chunk(2)).traffic == (8, 4)
    assert measure(lambda x: [x.zero_()].clear(), torch.zeros(1024)).traffic == (4, 4)


def test_without_bytes_it_says_so():
    assert "gated on speed" in measure(lambda: spend(50)).description.notes[0]


def test_copies_keep_strides_aliasing_and_requires_grad():
    log, base = Log(), floats(16).view(64, 64)

    def fn(left, right, again, leaf):
        assert (left.stride(), right.data_ptr() - left.data_ptr()) == ((1, 64), 256)
        assert again is left
        assert leaf.requires_grad
        assert leaf.is_leaf
        log.add((left.data_ptr(), float(left.sum())))

    left = base.t()
    assert measure(fn, left, base[1:], left, floats(1).requires_grad_()).cache == "cold"
    assert len({pointer for pointer, _ in log.all}) * 17 * KIB > 2 * 64 * KIB
    assert len({total for _, total in log.all}) == 1


def test_copies_start_at_the_same_places_in_a_page_wherever_the_heap_stands():
    def places(padding):
        log, held = Log(), [floats(16 + padding) for _ in range(8)]
        measure(lambda x: log.add(x.data_ptr()), held[0][: 16 * 256])
        return sorted(pointer % 4096 for pointer in set(log.all) - {held[0].data_ptr()})

    assert places(1) == places(2)
    assert {place // 1024 for place in places(3)} == {0, 1, 2, 3}


@pytest.mark.parametrize(("asked", "taken"), [(None, 16), (4, 4), (64, 64), (1, 16), (256, 16)])
def test_the_other_sides_batch_size_is_taken_unless_it_is_far_off(asked, taken):
    conditions = Conditions(VirtualCpu(torch.device("cpu"), 1), CaseOptions(cache="warm"))
    case = CallableCase(Call(lambda x: spend(10), (floats(),)), conditions)
    with case.prepared(Request(batch_calls=asked)) as prepared:
        assert prepared.description.batch_calls == taken
        assert prepared.turn(core=0, batches=3) == pytest.approx(10e-6)


def test_warm_reuses_the_inputs():
    log = Log()
    case = measure(lambda x: log.add(x.data_ptr()), floats(), options={"cache": "warm"})
    assert (len(set(log.all)), case.cache, case.flushes) == (1, "warm", 0)


def test_tiny_inputs_have_few_copies_and_a_flush_for_each_lap():
    log = Log()
    case = measure(lambda x: (log.add(x.data_ptr()), spend(1)), torch.ones(4))
    assert len(set(log.all)) <= 257
    assert case.flushes > 0
    assert case.description.batch_calls > 100
    assert case.blocks[0].seconds == pytest.approx(1e-6)


def test_what_cannot_rotate_is_flushed_or_labelled():
    large, small = floats(512), floats()
    flushed = measure(lambda: large + 1)
    assert flushed.cache == "cold"
    assert flushed.flushes >= sum(len(block.samples) for block in flushed.blocks)
    labelled = measure(lambda: small + 1)
    assert labelled.cache == "warm"
    assert "measured warm" in labelled.description.notes[0]


@pytest.mark.parametrize("cache", ["cold", "warm"])
@pytest.mark.parametrize("kibibytes", [1, 512])
def test_an_in_place_kernel_always_meets_the_same_input(cache, kibibytes):
    x, log = torch.ones(kibibytes * 256), Log()

    def double(x):
        log.add(float(x[-1]))
        spend(100)
        return x.mul_(2)

    assert measure(double, x, options={"cache": cache}).value is x
    assert set(log.all) == {1}
    assert (x == 2).all()


def test_captured_tensors_and_buffers_end_as_after_one_call():
    counter, norm = torch.zeros(1), nn.BatchNorm1d(8)
    measure(lambda: counter.add_(1))
    measure(norm, torch.rand(4, 8))
    assert (counter, norm.num_batches_tracked) == (1, 1)


def test_an_optimizer_step_is_taken_once():
    weight = nn.Parameter(torch.zeros(4))
    weight.grad = torch.ones(4)
    measure(torch.optim.SGD([weight], lr=1).step)
    assert (weight == -1).all()


def test_gradients_end_as_after_one_call():
    x, layer = torch.ones(4, 8, requires_grad=True), nn.Linear(8, 1)
    measure(lambda x: layer(x).sum().backward(), x)
    assert layer.bias.grad == 4
    torch.testing.assert_close(x.grad, layer.weight.expand(4, 8))
    measure(torch.autograd.backward, layer(x).sum(), retain_graph=True)
    assert layer.bias.grad == 8


def test_setup_runs_untimed_before_each_call():
    x, pending = torch.ones(8, requires_grad=True), []

    def forward():
        spend(5000)
        pending.append((3 * x).sum())

    case = measure(lambda: (pending.pop().backward(), spend(10)), setup=forward)
    assert case.blocks[0].seconds == pytest.approx(10e-6)
    assert not pending
    assert (x.grad == 3).all()


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.eye(8).to_sparse(),
        lambda: torch.empty(0, 3),
        lambda: torch.tensor(2.0),
        lambda: torch.ones(8, dtype=torch.complex64).conj(),
        lambda: torch.ones(7, dtype=torch.bool)[1:],
        lambda: torch.inference_mode()(torch.ones)(8),
    ],
)
def test_unusual_tensors(make):
    x = make()
    assert measure(torch.clone, x).value.shape == x.shape


def test_inference_mode():
    with torch.inference_mode():
        x = torch.ones(1024)
        measure(torch.Tensor.add_, x, 1)
    assert (x == 2).all()


def test_global_state_is_restored():
    inside = Log()

    def fn():
        inside.add((torch.get_num_threads(), gc.isenabled()))
        return torch.rand(1), random.random()

    def next_numbers(run):
        torch.manual_seed(0)
        random.seed(0)
        run(fn)
        return torch.rand(1), random.random()

    threads = torch.get_num_threads()
    assert next_numbers(measure) == next_numbers(lambda fn: fn())
    assert (1, False) in inside.all
    assert (torch.get_num_threads(), gc.isenabled()) == (threads, True)


def test_the_first_call_is_outside_the_budget():
    calls = iter([60e6])
    case = measure(lambda: spend(next(calls, 100)), limit=1)
    assert case.description.first_call_seconds == pytest.approx(60)
    assert case.blocks[0].seconds == pytest.approx(100e-6)
    with pytest.raises(Infeasible, match="one call takes 2 s"):
        measure(lambda: spend(2e6), limit=1)


def test_memory():
    with pytest.raises(OverMemoryBudget, match="8 KiB"):
        measure(torch.neg, floats(), max_memory=6 * KIB)
    with pytest.raises(OutOfMemory):
        measure(torch.empty, 1 << 58)


def test_tracing_prints_nothing(capfd):
    measure(torch.neg, floats(32))
    assert capfd.readouterr() == ("", "")


def test_the_trace_has_the_outermost_operators_and_their_memory():
    trace = measure(lambda x: (x.clone() + x.clone()).sum(), floats()).description.trace
    assert trace.operators == {"aten::add": 1, "aten::clone": 2, "aten::sum": 1}
    assert (trace.allocated_bytes // KIB, trace.peak_bytes // KIB) == (12, 12)


def test_a_cached_result_is_called_out():
    @functools.cache
    def compute():
        spend(1000)
        return floats() + 1

    @functools.cache
    def total():
        spend(2000)
        return 0.5

    assert "only hands back" in measure(lambda: (spend(0.1), compute())).description.doubt
    assert "only hands back" in measure(lambda: spend(0.1) or total()).description.doubt
    assert not measure(lambda: spend(0.1) or 0.5).description.doubt
    assert not measure(lambda x: (spend(0.1), x + 1), floats()).description.doubt
