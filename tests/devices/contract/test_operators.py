"""Every operator against its reference, on every backend."""

import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from pytest_devperf.calls.conditions import Conditions
from pytest_devperf.calls.options import CaseOptions
from pytest_devperf.cases.operator_case import OperatorCase
from pytest_devperf.errors import Unsupported, WrongOutput
from pytest_devperf.ops import BUILT_IN, Catalogue
from pytest_devperf.ops.collectives import CollectiveOperator

OPERATORS = [operator for operator in BUILT_IN if not isinstance(operator, CollectiveOperator)]
EVERY = [
    pytest.param(op, dtype, id=f"{op.name}-{dtype}") for op in OPERATORS for dtype in op.dtypes
]


def run(device, operator, dtype, impl=None, shapes=None, **params):
    problem = operator.problem(shapes or operator.layout.of_size(48, 200), dtype, params)
    conditions = Conditions(device, CaseOptions())
    case = OperatorCase(operator, problem, conditions, impl, frozenset(problem.params))
    try:
        case.run_once()
    except Unsupported as error:
        if device.device.type == "cpu":
            raise
        pytest.skip(str(error))
    return case


def test_the_catalogue_is_whole():
    assert len(OPERATORS) == 38


@pytest.mark.parametrize(("operator", "dtype"), EVERY)
def test_torch_agrees_with_the_reference_and_the_byte_count(device, operator, dtype):
    case = run(device, operator, dtype)
    if operator.name not in ("unique", "index_add") and not operator.bus_factor:
        assert sum(tensor.nbytes for tensor in tree_leaves(case.value)) == case.work.write_bytes


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("operator", OPERATORS, ids=lambda operator: operator.name)
@pytest.mark.parametrize("fault", ["scaled", "last element", "nan"])
def test_a_wrong_kernel_is_caught(device, operator, dtype, fault):
    def spoil(tensor):
        tensor = tensor.clone(memory_format=torch.contiguous_format)
        if fault == "scaled":
            return (tensor * 1.25 + 0.1).to(tensor.dtype)
        if tensor.is_floating_point():
            tensor.view(-1)[-1] = -1000 if fault == "last element" else torch.nan
        return tensor

    def impl(*inputs, **params):
        return tree_map_only(torch.Tensor, spoil, operator.call(*inputs, **params))

    with pytest.raises(WrongOutput):
        run(device, operator, dtype, impl)


@pytest.mark.parametrize(
    ("name", "impl", "message"),
    [
        ("exp", lambda x: None, "expected 1 tensor"),
        ("exp", lambda x: x.exp().half(), "dtype torch.float16"),
        ("exp", lambda x: x.exp()[1:], r"shape \[47, 200\]"),
        ("exponential", lambda x: x, "not exponential"),
        ("reduce_max", lambda x: (x.amax(-1), x.argmin(-1)), "don't point at"),
        ("layernorm", lambda x, w, eps: torch.nn.functional.rms_norm(x, [200], w), "element"),
    ],
)
def test_says_what_is_wrong(device, name, impl, message):
    with pytest.raises(WrongOutput, match=message):
        run(device, Catalogue().find(name), "float32", impl)


def test_any_index_among_ties_is_right(device):
    def last_maximum(x):
        values, indices = x.flip(-1).max(-1)
        return values, x.shape[-1] - 1 - indices

    case = run(device, Catalogue().find("reduce_max"), "int8", last_maximum, [[8, 4000]])
    assert case.value[1].min() > 2000


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize(
    ("name", "shapes", "params"),
    [
        ("reduce_sum", [[1]], {}),
        ("reduce_sum", [[2, 100_000]], {}),
        ("softmax", [[2, 3, 131_072]], {}),
        ("layernorm", [[5, 1]], {}),
        ("exponential", [[1]], {}),
        ("sort", [[20]], {}),
        ("gemv", [[1, 16_384], [16_384, 1]], {}),
        ("index_add", [[4, 64], [2000, 64]], {}),
        ("embedding", [[10, 8], [100]], {}),
        ("attention", [[1, 2, 9, 16], [1, 2, 33, 16], [1, 2, 33, 16]], {"causal": True}),
    ],
)
def test_awkward_shapes_are_not_taken_for_wrong_kernels(device, name, shapes, params, dtype):
    assert run(device, Catalogue().find(name), dtype, shapes=shapes, **params).value is not None
