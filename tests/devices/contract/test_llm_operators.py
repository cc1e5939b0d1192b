"""The LLM operators against their references, and kernels that are plausibly wrong."""

import pytest
import torch
import torch.nn.functional as F

from pytest_devperf.calls.conditions import Conditions
from pytest_devperf.calls.options import CaseOptions
from pytest_devperf.calls.prepared import Request
from pytest_devperf.cases.operator_case import OperatorCase
from pytest_devperf.errors import CaseError, Unsupported, WrongOutput
from pytest_devperf.ops import Catalogue, llm
from pytest_devperf.ops.draw import Draw

HEADS = {"q_head_num": 4, "kv_head_num": 2, "head_dim": 64}
MIXED = HEADS | {"q_lens": [37, 1, 4, 4], "cache_lens": [0, 90, 26, 26]}
DECODE = HEADS | {"attn_mode": "decode", "batch_size": 2, "cache_len": 4000, "q_len": 1}
STATES = {"num_tokens": 21, "hidden_size": 64}
ROUTED = STATES | {"num_experts": 8, "topk": 3, "ep_size": 2, "ep_rank": 1}
WIDER = {"new_hidden_size": 48}
SLICED = {"sp_size": 4, "sp_rank": 3, "res_scale": 0.5}
SIZES = {
    "flash_attention": MIXED | {"block_size": 16, "cache_dtype": "int8"},
    "rotary_embedding": MIXED | {"rope_offset": 16, "rope_dim": 32},
    "store_kv_cache": MIXED | {"block_size": 16, "cache_dtype": "int8"},
    "quant_matmul": STATES | WIDER | {"sp_size": 2},
    "moe_gating_gemm": STATES | {"num_experts": 8},
    "moe_quant_group_gemm": ROUTED | WIDER,
    "moe_softmax_topk": {"num_tokens": 21, "num_experts": 16, "topk": 3},
    "moe_scatter_dynamic_quant": ROUTED,
    "moe_gather": ROUTED | SLICED,
    "moe_quant_group_gemm_combine": ROUTED | WIDER | SLICED,
    "add_rms_norm": STATES,
    "swiglu": STATES,
    "scale_dynamic_quant": STATES,
}


def case_of(device, name, dtype=None, impl=None, sizes=None):
    operator = Catalogue().find(name, named_sizes=True)
    problem = operator.problem((), dtype or operator.dtypes[0], sizes or SIZES[name])
    return OperatorCase(operator, problem, Conditions(device, CaseOptions()), impl)


def run(device, *arguments, **keywords):
    case = case_of(device, *arguments, **keywords)
    try:
        case.run_once()
    except Unsupported as error:
        pytest.skip(str(error))
    return case


@pytest.mark.parametrize(
    ("name", "dtype"), [(op.name, dtype) for op in llm.OPERATORS for dtype in op.dtypes]
)
def test_torch_agrees_with_the_reference(device, name, dtype):
    assert run(device, name, dtype).value is not None


@pytest.mark.parametrize("cache_dtype", ["bfloat16", "int8", "float8"])
@pytest.mark.parametrize("block_size", [0, 16])
@pytest.mark.parametrize("batch", [MIXED, DECODE, HEADS | {"q_len": 600}], ids=range(3))
@pytest.mark.parametrize("name", ["flash_attention", "store_kv_cache"])
def test_every_kind_of_cache(device, name, batch, block_size, cache_dtype):
    sizes = batch | {"block_size": block_size, "cache_dtype": cache_dtype}
    assert run(device, name, sizes=sizes).value is not None


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("store_kv_cache", MIXED | {"store_mode": "v"}),
        ("moe_softmax_topk", SIZES["moe_softmax_topk"] | {"compute_mode": "post-softmax"}),
        ("moe_gather", ROUTED),
        ("moe_gather", ROUTED | {"num_tokens": 5, "sp_size": 4, "sp_rank": 3}),
        ("moe_quant_group_gemm", ROUTED | WIDER | {"num_tokens": 1}),
        ("moe_scatter_dynamic_quant", ROUTED | {"topk": 1, "dst_dtype": "float8"}),
        ("scale_dynamic_quant", STATES | {"dst_dtype": "float8"}),
    ],
)
def test_other_modes_and_empty_shares(device, name, sizes):
    assert run(device, name, sizes=sizes).value is not None


def with_inputs(name, sizes, change):
    """torch's kernel, on inputs that are changed as a bug would see them."""
    operator = Catalogue().find(name, named_sizes=True)
    problem = operator.problem((), operator.dtypes[0], sizes)

    def impl(**inputs):
        inputs |= change(inputs)
        return operator.call(**operator.arguments(operator.call, inputs, problem, ())[1])

    return impl


def ones(name):
    return lambda inputs: {name: torch.ones_like(inputs[name])}


def rolled(name, dim=0):
    return lambda inputs: {name: inputs[name].roll(1, dim)}


def longer(extra):
    return lambda inputs: {"lengths": [(new, old + extra) for new, old in inputs["lengths"]]}


def one_wrong_block(inputs):
    table = inputs["block_table"].clone()
    table[-1, 1] = table[0, 0]
    return {"block_table": table}


PAGED = DECODE | {"block_size": 256}
BUGS = {
    "mask too short": ("flash_attention", longer(-1), PAGED),
    "mask too long": ("flash_attention", longer(1), PAGED),
    "wrong block": ("flash_attention", one_wrong_block, PAGED),
    "scale of another head": ("flash_attention", rolled("v_scale")),
    "no softmax scale": ("flash_attention", lambda inputs: {"q": inputs["q"] * 8}),
    "position off by one": ("rotary_embedding", rolled("sin")),
    "no offset": ("rotary_embedding", lambda inputs: {"rope_offset": 0}),
    "stored in a wrong block": ("store_kv_cache", one_wrong_block),
    "stored unscaled": ("store_kv_cache", ones("k_scale")),
    "scale of another token": ("quant_matmul", rolled("per_token_scale")),
    "experts in another order": ("moe_gating_gemm", rolled("gating_weight")),
    "scale of another expert": ("moe_quant_group_gemm", rolled("experts_scale")),
    "softmax too sharp": (
        "moe_softmax_topk",
        lambda x: {"gating_output": x["gating_output"] * 1.1},
    ),
    "not smoothed": ("moe_scatter_dynamic_quant", ones("experts_smooth_scale")),
    "another rank's experts": ("moe_scatter_dynamic_quant", lambda inputs: {"ep_rank": 0}),
    "unweighted": ("moe_gather", ones("scatter_token_weight")),
    "another rank's residual": ("moe_gather", lambda inputs: {"sp_rank": 2}),
    "residual unscaled": ("moe_quant_group_gemm_combine", lambda inputs: {"res_scale": 1}),
    "no weight": ("add_rms_norm", ones("norm_weight")),
    "halves swapped": ("swiglu", lambda x: {"hidden_states": x["hidden_states"].roll(64, 1)}),
    "no smoothing": ("scale_dynamic_quant", ones("smooth_scale")),
}


def test_every_operator_has_a_bug():
    assert {bug[0] for bug in BUGS.values()} == {operator.name for operator in llm.OPERATORS}


@pytest.mark.parametrize("bug", BUGS)
def test_a_plausible_bug_is_wrong(device, bug):
    name, change, sizes, *_ = *BUGS[bug], SIZES[BUGS[bug][0]]
    run(device, name, impl=with_inputs(name, sizes, lambda inputs: {}), sizes=sizes)
    with pytest.raises(WrongOutput):
        run(device, name, impl=with_inputs(name, sizes, change), sizes=sizes)


def test_a_kernel_that_ignores_the_block_table_is_wrong(device):
    def in_order(inputs):
        table = inputs["block_table"]
        return {"block_table": torch.arange(table.numel(), device=table.device).view_as(table)}

    sizes = HEADS | {"batch_size": 2, "cache_len": 60, "q_len": 4, "block_size": 16}
    case = case_of(
        device, "flash_attention", "float32", with_inputs("flash_attention", sizes, in_order), sizes
    )
    with pytest.raises(WrongOutput), case.prepared(Request()):
        pass


def test_attention_agrees_with_torchs_on_a_whole_sequence():
    operator = Catalogue().find("flash_attention")
    problem = operator.problem((), "float32", HEADS | {"cache_len": 5, "q_len": 3})
    inputs = operator.inputs(problem, Draw("float32", torch.device("cpu")))
    queries = F.pad(inputs["q"].transpose(0, 1), (0, 0, 5, 0))[None]
    keys, values = (inputs[f"{side}_cache"].repeat_interleave(2, 1) for side in "kv")
    whole = F.scaled_dot_product_attention(queries, keys, values, is_causal=True)
    torch.testing.assert_close(operator.reference(**inputs), whole[0, :, 5:].transpose(0, 1))


def test_routing_deals_out_one_expert_from_each_rank_in_turn():
    sizes = {"num_tokens": 3, "hidden_size": 1, "num_experts": 4, "topk": 3, "ep_size": 2}
    inputs = {}
    for name in ("moe_scatter_dynamic_quant", "moe_gather"):
        operator = Catalogue().find(name)
        problem = operator.problem((), "float32", sizes)
        inputs |= operator.inputs(problem, Draw("float32", torch.device("cpu")))
    assert inputs["selected_experts"].tolist() == [[0, 2, 1], [3, 0, 2], [1, 3, 0]]
    assert inputs["scatter_token_id"].tolist() == [0, 1, 2, 0, 2]
    assert inputs["scatter_token_weight"].tolist() == pytest.approx([1 / 3] * 5)


def test_a_kernel_is_told_which_names_there_are(device):
    with pytest.raises(CaseError, match=r"impl takes 'x', which is none of: .*hidden_states"):
        run(device, "swiglu", impl=lambda x: x)


@pytest.mark.parametrize(
    ("dtype", "sizes", "reason"),
    [
        ("mxfloat4", {}, "no mxfloat4 tensors"),
        ("int8", {"w_dtype": "int4"}, "no int4 tensors"),
        ("int8", {"num_tokens": 1 << 30, "hidden_size": 1 << 20}, "of memory"),
    ],
)
def test_what_cannot_run_says_why_before_it_allocates(device, dtype, sizes, reason):
    case = case_of(device, "quant_matmul", dtype, sizes=SIZES["quant_matmul"] | sizes)
    with pytest.raises(CaseError, match=reason):
        case.run_once()
