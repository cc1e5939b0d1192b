"""Code takes the path that it takes on a GPU."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint

GIB = 1 << 30
MIB = 1 << 20


def cuda(*shape, dtype=torch.float32):
    return torch.randn(shape, device="cuda", dtype=dtype)


def layers(count=4, width=4096):
    with torch.device("cuda"):
        return nn.Sequential(
            *(nn.Sequential(nn.Linear(width, width), nn.GELU()) for _ in range(count))
        )


def test_it_is_the_target(counted, device_context):
    assert (torch.cuda.is_available(), torch.cuda.get_device_capability()) == (True, (9, 0))
    assert "H100" in torch.cuda.get_device_name()
    x = torch.ones(4).cuda()
    assert x.device == device_context.device == torch.device("cuda:0")
    assert (x * 2).tolist() == [2] * 4
    assert counted(torch.neg, x).counts.operators == 1


def test_a_tensor_of_any_size_costs_the_host_nothing(counted):
    x = cuda(8, GIB // 4)
    case = counted(torch.sin, x)
    assert (case.counts.bytes, case.trace.peak_bytes) == (16 * GIB, 8 * GIB)
    assert case.total_memory_bytes == pytest.approx(16 * GIB, abs=MIB)


def test_the_allocator_rounds_as_torchs_does(counted):
    before = torch.cuda.memory_allocated()
    x = cuda(129)
    assert torch.cuda.memory_allocated() - before == 1024
    assert counted(torch.neg, x).trace.peak_bytes == 1024


def test_autocast_multiplies_in_its_dtype(counted):
    model, x = layers(1), cuda(512, 4096)
    case = counted(torch.autocast("cuda", torch.bfloat16)(model), x)
    assert case.counts.flops_by_dtype == {"bfloat16": 2 * 512 * 4096**2}


@pytest.mark.parametrize(
    ("dtype", "masked", "kernel"),
    [
        (torch.bfloat16, False, "cudnn"),
        (torch.bfloat16, True, "cudnn"),
        (torch.float32, False, "efficient"),
    ],
)
def test_attention_chooses_its_kernel(counted, dtype, masked, kernel):
    q = cuda(2, 16, 2048, 64, dtype=dtype)
    mask = cuda(2048, 2048, dtype=dtype) if masked else None
    case = counted(F.scaled_dot_product_attention, q, q, q, mask)
    assert f"aten::_scaled_dot_product_{kernel}_attention" in case.trace.operators


@pytest.mark.parametrize(("masked", "kernel"), [(False, "flash"), (True, "efficient")])
def test_attention_without_cudnn(counted, masked, kernel):
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION]):
        test_attention_chooses_its_kernel(counted, torch.bfloat16, masked, kernel)


def test_attention_without_a_kernel_holds_its_scores(counted):
    q = cuda(2, 16, 2048, 64, dtype=torch.bfloat16)
    with sdpa_kernel(SDPBackend.MATH):
        case = counted(F.scaled_dot_product_attention, q, q, q)
    assert case.trace.peak_bytes > 2 * 16 * 2048**2 * 4


@pytest.mark.parametrize(
    ("keywords", "operator"), [({}, "_foreach_lerp_"), ({"fused": True}, "_fused_adamw_")]
)
def test_an_optimizer_takes_its_fast_path(counted, keywords, operator):
    model, x = layers(), cuda(512, 4096)
    optimizer = torch.optim.AdamW(model.parameters(), **keywords)

    def step():
        model(x).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    case = counted(step)
    weights = sum(each.nbytes for each in model.parameters())
    assert f"aten::{operator}" in case.trace.operators
    assert case.counts.syncs == 0
    assert case.memory.by_kind["parameters"] == weights
    assert case.memory.by_kind["optimizer state"] == pytest.approx(2 * weights, rel=1e-3)


def test_checkpointing_trades_memory_for_flops(counted):
    model, x = layers(8, 1024), cuda(65536, 1024)

    def checkpointed(x):
        for pair in (model[:2], model[2:4], model[4:6], model[6:]):
            x = checkpoint(pair, x, use_reentrant=False)
        return x

    plain, saving = (counted(fn, x, mode="full") for fn in (model, checkpointed))
    assert saving.trace.peak_bytes < 0.7 * plain.trace.peak_bytes
    assert saving.counts.flops > 1.2 * plain.counts.flops
    assert max(plain.memory.activations, key=plain.memory.activations.get).startswith("*")


def test_only_a_blocking_copy_or_a_read_waits(counted):
    x, stream = cuda(1024, 1024), torch.cuda.Stream()
    pinned = torch.empty(1024, 1024, pin_memory=True)

    def prefetch():
        with torch.cuda.stream(stream):
            arrived = pinned.to("cuda", non_blocking=True)
        torch.cuda.current_stream().wait_stream(stream)
        return arrived + x

    calls = prefetch, pinned.cuda, lambda: x.sum().item(), lambda: x[x > 0], torch.cuda.synchronize
    assert [counted(call).counts.syncs for call in calls] == [0, 1, 1, 1, 1]


def test_a_generator_repeats_its_draws(counted):
    draws = [
        torch.rand(4, device="cuda", generator=torch.Generator("cuda").manual_seed(1)) for _ in "ab"
    ]
    assert draws[0].tolist() == draws[1].tolist()
    assert counted(F.dropout, cuda(1024, 1024)).trace.operators == {"aten::native_dropout": 1}


def test_a_graph_is_counted_at_each_replay(counted):
    x, graph = cuda(2048, 2048), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x @ x
    assert counted(graph.replay).counts.flops == 2 * 2048**3


def test_what_a_graph_writes_counts_as_made_up(counted):
    position, graph = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        assert torch.cuda.is_current_stream_capturing()
        position += 1
    assert not torch.cuda.is_current_stream_capturing()

    def step():
        graph.replay()
        return position.sin() * position.item() + 1

    assert counted(step).counts.made_up_reads


def test_a_path_that_made_up_values_choose_is_told(counted):
    x = cuda(1024, 1024)
    case = counted(lambda: x.sin() if x.sum() > 0 else x.cos())
    [line] = case.counts.made_up_reads
    assert "test_torch.py" in line


def test_the_encoders_fast_path_has_the_flops_of_its_slow_one(counted):
    layer = nn.TransformerEncoderLayer(512, 8, batch_first=True, device="cuda").eval()
    x = cuda(4, 256, 512)
    with torch.no_grad():
        fast, attention = counted(layer, x), counted(layer.self_attn, x, x, x)
    assert "aten::_transformer_encoder_layer_fwd" in fast.trace.operators
    assert fast.counts.flops == counted(layer, x).counts.flops
    assert attention.counts.flops == counted(layer.self_attn, x, x, x).counts.flops


def test_a_pipeline_and_a_catalogue_operator(devperf, device_context):
    from pytest_devperf import Step

    batch, arrived = device_context.allocate([2048, 2048], memory="pinned"), cuda(2048, 2048)
    devperf.pipeline(
        [Step.to_device(batch, arrived), Step(torch.mm, reads=[arrived, arrived], writes="y")]
    )
    devperf.configure(name="gemm")
    devperf.op("gemm", shapes=[[2048, 2048], [2048, 2048]], dtype=torch.bfloat16)
    assert [result.counts.flops for result in devperf.results] == [2 * 2048**3] * 2


def test_a_benchmark_test_is_counted(benchmark):
    assert benchmark(torch.sin, cuda(4096, 4096)).shape == (4096, 4096)


@pytest.mark.skipif(torch.__version__ < "2.9", reason="this torch has no such kernel")
def test_an_operator_that_is_fused_only_on_a_gpu_is_one(counted):
    x, weight = cuda(4096, 4096), cuda(4096)
    case = counted(lambda x, weight: F.rms_norm(x, [4096], weight), x, weight, mode="full")
    assert list(case.trace.operators) == ["aten::_fused_rms_norm", "aten::_fused_rms_norm_backward"]


def test_a_made_up_router_spreads_its_tokens_evenly(counted):
    def route(scores):
        return torch.histc(scores.topk(2).indices.int(), bins=8, min=0, max=7)

    scores = cuda(65536, 8)
    assert route(scores).tolist() == [65536 // 4] * 8
    assert counted(route, scores).counts.syncs == 0


@pytest.mark.parametrize(("kind", "gates"), [(nn.LSTM, 4), (nn.GRU, 3)])
def test_a_recurrent_layer_trains(counted, kind, gates):
    layer, x = kind(1024, 1024, device="cuda"), cuda(4, 512, 1024)
    forward = 2 * gates * 2 * 1024**2 * 4 * 512
    assert counted(lambda: layer(x)[0]).counts.flops == forward
    assert counted(lambda: layer(x)[0].sum().backward()).counts.flops > 2 * forward
