"""Checking a kernel against its reference, and the passes that each mode times."""

import collections
import functools
import itertools

import numpy as np
import pytest
import torch
from measuring import Log, measure
from torch import nn
from virtual_machine import VirtualCpu, spend

from pytest_devperf.calls.call import Call
from pytest_devperf.calls.conditions import Conditions
from pytest_devperf.calls.options import CaseOptions
from pytest_devperf.cases.reference import require_agreement
from pytest_devperf.errors import CaseError, WrongOutput
from pytest_devperf.tuning import TuneSettings
from pytest_devperf.tuning.numerics import vet

DEVICE = VirtualCpu(torch.device("cpu"), 1)


def check(fn, reference, *args, **keywords):
    options = CaseOptions().updated(keywords).by_mode()[-1]
    try:
        require_agreement(Call(fn, args), reference, Conditions(DEVICE, options))
    except WrongOutput as error:
        return str(error)
    return ""


@pytest.mark.parametrize(
    ("dtype", "keywords", "passes"),
    [
        (torch.float32, {}, False),
        (torch.bfloat16, {}, True),
        (torch.float32, {"rtol": 0.02}, True),
        (torch.float32, {"rtol": 0, "atol": 0.1}, True),
        (torch.float32, {"rtol": {"bf16": 0.02}}, False),
        (torch.bfloat16, {"rtol": {torch.bfloat16: 1e-4}}, False),
    ],
)
def test_tolerances_go_by_dtype(dtype, keywords, passes):
    x = torch.randn(512).to(dtype)
    assert (check(lambda x: x * 1.01, torch.clone, x, **keywords) == "") == passes


def test_an_argument_that_either_call_changes_must_agree():
    x = torch.randn(512)
    assert check(torch.Tensor.exp_, torch.Tensor.exp_, x) == ""
    assert "output in argument 1" in check(torch.Tensor.exp_, torch.exp, x)
    assert "output in argument 1" in check(lambda x: None, lambda x: (x.add_(1), None)[1], x)


class Slotted:
    __slots__ = ("value",)

    def __init__(self, value):
        self.value = value

    def __eq__(self, other):
        return self.value == other.value


async def awaitable(value):
    return value


def cycle(value):
    members = [value]
    members.append(members)
    return Slotted(members)


SHAPES = {
    "slots and an equality": Slotted,
    "deque": lambda y: collections.deque([y]),
    "dict view": lambda y: {"a": y}.values(),
    "deep": lambda y: (1, functools.reduce(lambda inner, _: [inner], range(20), y)),
    "cycle": cycle,
    "generator": lambda y: (each for each in (y, 0)),
    "coroutine": awaitable,
    "numpy scalar": lambda y: y.numpy().sum(),
    "array of objects": lambda y: np.array([y.tolist(), None], dtype=object),
    "nested tensor": lambda y: torch.nested.nested_tensor([y, y[:2]], layout=torch.jagged),
}


@pytest.mark.parametrize("shape", SHAPES.values(), ids=list(SHAPES))
def test_a_result_of_any_ordinary_shape_is_compared_within_rounding(shape):
    x = torch.arange(1.0, 9.0)
    assert check(lambda x: shape(x * 1.000001), shape, x) == ""
    assert "wrong output" in check(lambda x: shape(x * 1.1), shape, x)


def test_an_endless_result_is_refused():
    with pytest.raises(CaseError, match="too many to compare"):
        check(itertools.count, itertools.count)


def test_both_get_the_same_random_numbers():
    assert check(nn.Dropout(), nn.functional.dropout, torch.randn(512), mode="full") == ""


def test_parameters_are_matched_by_name_or_identity():
    class Frozen(nn.Linear):
        def forward(self, x):
            return nn.functional.linear(x, self.weight, self.bias.detach())

    own, x = Frozen(8, 8), torch.randn(4, 8)
    (reference := nn.Linear(8, 8)).load_state_dict(own.state_dict())
    assert check(own, reference, x, mode="backward").startswith("no gradient of the parameter bias")
    shared = check(lambda x: own(x), lambda x: nn.Linear.forward(own, x), x, mode="backward")
    assert shared.startswith("no gradient of a tensor of shape [8]")
    assert own.weight.grad is reference.weight.grad is None


def test_a_kernel_for_inference_needs_no_gradient_but_a_wrong_one_is_refused():
    x = torch.randn(512, requires_grad=True)
    assert check(lambda x: x.detach().square(), torch.square, x) == ""
    assert "wrong gradient" in check(lambda x: x * x.detach(), torch.square, x)


def test_a_candidate_that_runs_its_own_backward_pass_is_checked_on_it():
    candidates = {"right": lambda x: (x * x).sum().backward()}
    candidates["half"] = lambda x: (x * x.detach()).sum().backward()
    call = Call(abs, (torch.randn(512, requires_grad=True),))
    statuses = vet(candidates, call, TuneSettings(), Conditions(DEVICE, CaseOptions()))
    assert statuses["half"].reason.startswith("wrong gradient of argument 1")


@pytest.mark.parametrize("mode", ["backward", "full"])
def test_every_pass_meets_the_first_state_and_no_gradient(mode):
    log, model = Log(), nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64))
    model[0].weight.grad = kept = torch.ones(64, 64)

    def hook(gradient):
        spend(700)
        log.add((model[0].weight.grad, int(model[1].num_batches_tracked)))

    model[0].weight.register_hook(hook)
    model.register_forward_hook(lambda *_: spend(200))
    x = torch.randn(8, 64, requires_grad=True) * 2
    case = measure(model, x, options={"timed": mode}, log=log)
    assert (set(log.timed), case.drift) == ({(None, 1)}, "")
    assert case.microseconds == pytest.approx(900 if mode == "full" else 700)
    assert (model[0].weight.grad is kept, kept.max(), model[1].num_batches_tracked) == (True, 1, 1)


def test_a_candidate_may_remember_a_weight_but_not_its_result():
    def remembered(compute):
        known = {}

        def lookup(*tensors):
            key = tuple((tensor.data_ptr(), tensor._version) for tensor in tensors)
            if key not in known:
                known[key] = compute(*tensors)
            return known[key]

        return lookup

    packed = remembered(torch.clone)
    candidates = {"plain": torch.mul, "packing": lambda x, w: x * packed(w)}
    candidates["remembering"] = remembered(torch.mul)
    call = Call(torch.mul, (torch.rand(64), torch.rand(64)))
    statuses = vet(candidates, call, TuneSettings(), Conditions(DEVICE, CaseOptions()))
    assert [each.status for each in statuses.values()] == ["ok", "ok", "failed"]
