"""The counts of single calls, against figures that are worked out by hand or by torch."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.flop_counter import FlopCounterMode
from virtual_machine import VirtualCpu

from pytest_devperf.calls.conditions import Conditions
from pytest_devperf.calls.global_state import threads_set
from pytest_devperf.calls.options import CaseOptions
from pytest_devperf.counting.counts import unpriced_costs
from pytest_devperf.counting.recorder import record
from pytest_devperf.counting.repeats import CountedCall

KIB = 1024
X = torch.ones(16, 16)  # 1 KiB
WEIGHT = nn.Parameter(X)
TABLE = torch.ones(4096, 16)
ROWS = torch.arange(16)  # 128 bytes, which choose 1 KiB of the table


def counted(call):
    call()
    device = VirtualCpu(torch.device("cpu"), 1)
    return CountedCall(record(call, device), Conditions(device, CaseOptions()))


def counts(call):
    return counted(call).counts


@pytest.mark.parametrize(
    ("call", "operators", "size"),
    [
        pytest.param(lambda: X + TABLE[:16], 1, 3 * KIB, id="a slice"),
        pytest.param(lambda: X * X, 1, 2 * KIB, id="one input twice"),
        pytest.param(lambda: X + TABLE[0].expand(16, 16), 1, 2 * KIB + 64, id="expanded"),
        pytest.param(lambda: X.t()[1:].unsqueeze(0).detach(), 0, 0, id="views"),
        pytest.param(lambda: WEIGHT.data + 1, 1, 2 * KIB, id="a parameter's data"),
        pytest.param(lambda: torch.empty(1 << 20), 0, 0, id="an allocation"),
        pytest.param(lambda: torch.zeros_like(X), 1, KIB, id="a template"),
        pytest.param(lambda: torch.exp(X, out=torch.empty_like(X)), 1, 2 * KIB, id="out"),
        pytest.param(lambda: torch.empty_like(X).copy_(X), 1, 2 * KIB, id="copy"),
        pytest.param(lambda: X.mul_(1), 1, 2 * KIB, id="in place"),
        pytest.param(lambda: F.embedding(ROWS, TABLE), 1, 2 * KIB + 128, id="embedding"),
        pytest.param(lambda: TABLE[ROWS], 1, 2 * KIB + 128, id="index"),
        pytest.param(lambda: TABLE.index_select(0, ROWS), 1, 2 * KIB + 128, id="index_select"),
        pytest.param(lambda: TABLE.index_copy_(0, ROWS, X), 1, 2 * KIB + 128, id="index_copy"),
        pytest.param(lambda: TABLE.index_put_((ROWS,), X), 1, 2 * KIB + 128, id="index_put"),
        pytest.param(lambda: TABLE.index_add_(0, ROWS, X, alpha=0), 1, 3 * KIB + 128, id="add"),
    ],
)
def test_bytes_are_those_really_touched(call, operators, size):
    found = counts(call)
    assert (found.operators, found.bytes) == (operators, size)


def trained(module, *shape):
    inputs = torch.ones(*shape, requires_grad=True)
    return lambda: module(inputs).sum().backward()


@pytest.mark.parametrize(
    "call",
    [
        pytest.param(lambda: F.linear(TABLE, X, X[0]), id="linear"),
        pytest.param(lambda: torch.einsum("bij,bjk->bik", X[None], X[None]), id="einsum"),
        pytest.param(trained(nn.Linear(8, 4), 2, 5, 8), id="backward"),
        pytest.param(trained(nn.Conv2d(4, 6, 3, stride=2), 2, 4, 9, 9), id="convolution"),
        pytest.param(trained(nn.ConvTranspose1d(4, 6, 3), 2, 4, 9), id="transposed"),
    ],
)
def test_flops_agree_with_torchs_counter(call):
    with FlopCounterMode(display=False) as peer:
        call()
    assert counts(call).flops == peer.get_total_flops() > 0


def test_flops_are_by_dtype():
    wide = X.double()
    found = counts(lambda: (X @ X, wide @ wide @ wide))
    assert found.flops_by_dtype == {"float32": 8192, "float64": 16384}


def test_grouped_query_attention_counts_every_query_head():
    query, key = torch.ones(1, 8, 32, 16), torch.ones(1, 2, 64, 16)
    found = counts(lambda: F.scaled_dot_product_attention(query, key, key, enable_gqa=True))
    assert found.flops == 2 * (2 * 8 * 32 * 64 * 16)


@pytest.mark.skipif(not hasattr(F, "grouped_mm"), reason="this torch has no grouped product")
def test_in_a_grouped_product_each_row_meets_one_matrix():
    rows, experts = torch.ones(32, 16).bfloat16(), torch.ones(4, 16, 24).bfloat16()
    ends = torch.tensor([8, 16, 24, 32], dtype=torch.int32)
    assert counts(lambda: F.grouped_mm(rows, experts, offs=ends)).flops == 2 * 32 * 16 * 24


def test_inference_mode_and_fast_paths_hide_no_product():
    layer = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).eval()
    with torch.inference_mode():
        assert counts(lambda: F.linear(X, X)).flops == 8192
        assert counts(lambda: layer(X[None])).flops >= 2 * 16 * (4 * 16 * 16 + 2 * 16 * 32)


def test_counts_and_the_peak_are_the_same_on_any_number_of_threads():
    step = trained(nn.Sequential(nn.Conv2d(4, 8, 3), nn.BatchNorm2d(8)), 2, 4, 64, 64)
    found = []
    for threads in (1, 4):
        with threads_set(threads):
            found.append(counted(step))
    assert (found[0].counts, found[0].trace) == (found[1].counts, found[1].trace)


def test_the_peak_is_what_is_alive_at_once():
    assert counted(lambda: X.exp().exp().exp().exp()).summary.peak_bytes == 2 * KIB
    assert counted(lambda: [X.exp() for _ in range(4)]).summary.peak_bytes == 4 * KIB
    assert counted(lambda: X.mul_(1).view(-1)).summary.peak_bytes == 0


def test_a_trade_of_bytes_for_operators_comes_out_right():
    small, large = torch.ones(256, 8), torch.ones(4, 1 << 18)
    for rows, loop_is_dearer in ((small, True), (large, False)):
        loop = counts(lambda rows=rows: [row.sum() for row in rows])
        at_once = counts(lambda rows=rows: rows.clone().sum(1))
        assert (loop.cost_us > at_once.cost_us) == loop_is_dearer


def test_python_calls_are_the_calls_own():
    def helper():
        return len("")

    def calling(times):
        return lambda: [helper() for _ in range(times)]

    assert counts(calling(30)).python_calls - counts(calling(10)).python_calls == 2 * 20
    assert counts(lambda: X + X).python_calls == 1


def test_a_cost_lies_in_its_module_and_line():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList(nn.Linear(16, 512) for _ in range(3))

        def forward(self, x):
            copy.deepcopy([[n] for n in range(20)])
            return [layer(x) for layer in self.layers]

    model = Model()
    first, second, *_ = counted(lambda: model(X)).counts.sites
    python, product = sorted([first, second], key=lambda site: site.operator)
    assert (product.module, product.operator, product.operators) == ("layers.*", "aten::linear", 3)
    assert (python.module, python.operator) == ("", "")
    numbers = [int(site.line.rpartition("test_counting.py:")[2]) for site in (python, product)]
    assert numbers[1] == numbers[0] + 1


@torch.library.custom_op("devperf_counting::own_kernel", mutates_args=())
def own_kernel(x: torch.Tensor) -> torch.Tensor:
    result = torch.empty_like(x)
    result.numpy()[:] = x.numpy()
    return result


@torch.library.custom_op("devperf_counting::of_others", mutates_args=())
def of_others(x: torch.Tensor) -> torch.Tensor:
    return (x @ x).exp()


def test_a_custom_operator_counts_as_what_it_calls_or_else_as_one():
    opaque, made_of_others = counted(lambda: own_kernel(X)), counted(lambda: of_others(X))
    assert (opaque.counts.operators, opaque.counts.bytes) == (1, 2 * KIB)
    assert (made_of_others.counts.operators, made_of_others.counts.flops) == (2, 8192)
    assert list(unpriced_costs(opaque.trace, opaque.prices)) == ["devperf_counting::own_kernel"]
    assert not unpriced_costs(made_of_others.trace, opaque.prices)


def test_a_tensor_subclass_can_be_made_and_used():
    class Tagged(torch.Tensor):
        def __new__(cls, data):
            return super().__new__(cls, data)

    found = counts(lambda: Tagged(X).exp() + X.as_subclass(Tagged))
    assert (found.operators, found.bytes) == (2, 5 * KIB)


def test_on_a_cpu_no_text_makes_a_copy_to_the_host():
    x = torch.ones(8)

    def compares(device):
        return x.to(device) * (2 if device == "cpu" else 3)

    assert counted(lambda: compares("cpu")).counts.syncs == 0
    assert counted(lambda: x.to("cpu", torch.float64)).counts.syncs == 0
    assert counted(lambda: x.cpu()).counts.syncs == 1


def test_a_layer_that_does_other_work_than_its_like_keeps_its_name():
    stages = (torch.nn.Conv2d(8, 8, size, padding="same") for size in (3, 3, 3, 3, 7, 3, 3))
    model, x = torch.nn.Sequential(*stages), torch.ones(1, 8, 32, 32)
    assert [site.module for site in counted(lambda: model(x)).counts.sites if site.flops] == [
        "*",
        "4",
    ]
