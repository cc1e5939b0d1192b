"""A kernel agrees with its reference only if all that they write does."""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from virtual_machine import VirtualCpu

from pytest_devperf.calls.call import Call
from pytest_devperf.calls.conditions import Conditions
from pytest_devperf.calls.options import CaseOptions
from pytest_devperf.cases.references.reference import require_agreement
from pytest_devperf.errors import WrongOutput


def conditions():
    return Conditions(VirtualCpu(torch.device("cpu"), 1), CaseOptions())


def a_gradient(op, x, state, weight):
    (op(x) * weight).sum().backward()


def an_inputs_gradient(op, x, state, weight):
    op(x.requires_grad_()).sum().backward()


def a_number(op, x, state, weight):
    state.loss = op(x).sum().item()


def an_order(op, x, state, weight):
    state.order.sort(key=lambda index: op(torch.tensor(index / 2)))


def an_array(op, x, state, weight):
    state.array[:] = op(x).numpy()


def new_data(op, x, state, weight):
    weight.data = op(x)


def a_tensors_attribute(op, x, state, weight):
    x.scale = op(x)


def an_empty_output(op, x, state, weight):
    op(x, out=state.empty)


def a_sparse_tensor(op, x, state, weight):
    state.sparse.mul_(op(x).sum())


WAYS = [
    a_gradient,
    an_inputs_gradient,
    a_number,
    an_order,
    an_array,
    new_data,
    a_tensors_attribute,
    an_empty_output,
    a_sparse_tensor,
]


@pytest.mark.parametrize("op", [torch.sin, torch.cos])
@pytest.mark.parametrize("way", WAYS)
def test_a_wrong_write_is_found_beside_a_right_result(way, op):
    weight = torch.ones(8, requires_grad=True)
    state = SimpleNamespace(order=[2, 0, 1], array=np.zeros(8, "f"), empty=torch.empty(0))
    state.sparse = torch.eye(2).to_sparse()

    def with_op(op):
        return lambda x, state: way(op, x, state, weight) or 1

    call = Call(with_op(op), (torch.arange(8.0), state))
    with contextlib.nullcontext() if op is torch.sin else pytest.raises(WrongOutput):
        require_agreement(call, with_op(torch.sin), conditions())
    assert (weight.grad, state.order, state.empty.numel()) == (None, [2, 0, 1], 0)


def test_what_is_one_implementations_own_is_not_compared():
    log = []

    def by_hand(x, state):
        log.append("kernel")
        state._is_warm = True
        return x.cos()

    def by_autograd(x, state):
        log.append("reference")
        x.requires_grad_().sin().sum().backward()
        return x.grad

    call = Call(by_hand, (torch.arange(8.0), SimpleNamespace()))
    require_agreement(call, by_autograd, conditions())
    with pytest.raises(WrongOutput, match="wrong output: element"):
        require_agreement(call, lambda x, state: -by_autograd(x, state), conditions())
