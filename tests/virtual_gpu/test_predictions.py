"""Changes that are known to matter on an H100 move the predicted time, and others don't."""

import gc

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

HALF = {"device": "cuda", "dtype": torch.bfloat16}


@pytest.fixture
def time_of(counted, devperf):
    def predict(fn, *args, **keywords):
        counted(fn, *args, **keywords)
        return devperf.result.predicted.time_us

    return predict


def halves(*shape):
    return torch.randn(shape, **HALF)


def test_a_vocabulary_that_isnt_padded(time_of):
    x = halves(8192, 768)
    padded, odd = (time_of(torch.mm, x, halves(768, size)) for size in (50304, 50257))
    assert odd > 2 * padded


def test_a_convolution_that_isnt_channels_last(time_of):
    def time_in(layout):
        layer = nn.Conv2d(128, 128, 3, padding=1, **HALF).to(memory_format=layout)
        x = halves(256, 128, 56, 56).to(memory_format=layout)
        assert layer(x).is_contiguous(memory_format=layout)
        return time_of(layer, x)

    assert time_in(torch.contiguous_format) > 1.15 * time_in(torch.channels_last)


def test_attention_follows_its_kernel_and_its_mask(time_of):
    q = halves(4, 32, 4096, 128)
    mask = torch.ones(4096, 4096, device="cuda", dtype=torch.bool).tril()

    def attend(kernel, **keywords):
        with sdpa_kernel(kernel):
            return time_of(lambda: scaled_dot_product_attention(q, q, q, **keywords))

    causal = attend(SDPBackend.FLASH_ATTENTION, is_causal=True)
    assert 1.5 * causal < attend(SDPBackend.FLASH_ATTENTION) < 2 * causal
    cudnn = SDPBackend.CUDNN_ATTENTION
    assert attend(cudnn, attn_mask=mask) > 1.2 * attend(cudnn)
    assert attend(SDPBackend.EFFICIENT_ATTENTION, attn_mask=mask) > 2.5 * causal


def test_narrower_products_are_faster(time_of):
    x = halves(8192, 8192)
    scale = torch.ones((), device="cuda")
    eighth = x.to(torch.float8_e4m3fn)
    scaled = time_of(lambda: torch._scaled_mm(eighth, eighth.t(), scale, scale, out_dtype=x.dtype))
    integer = time_of(torch._int_mm, x.to(torch.int8), x.to(torch.int8).t())
    half = time_of(torch.mm, x, x)
    assert half / 2 < scaled < half / 1.2
    assert half / 2 < integer < half / 1.2
    assert time_of(torch.mm, x.float(), x.float()) > 10 * half


def test_scales_for_blocks_need_a_newer_gpu():
    x = torch.empty(8192, 8192, device="cuda", dtype=torch.float8_e4m3fn)
    scales = torch.empty(x.numel() // 32, device="cuda", dtype=torch.float8_e8m0fnu)
    with pytest.raises(RuntimeError, match=r"needs compute capability 10\.0"):
        torch._scaled_mm(x, x.t(), scales, scales, out_dtype=torch.bfloat16)


@pytest.mark.parametrize("solve", [torch.linalg.matrix_exp, torch.linalg.inv, torch.linalg.qr])
def test_a_factorization_has_a_price(time_of, solve):
    x = torch.randn(2048, 2048, device="cuda")
    assert time_of(solve, x) > time_of(torch.mm, x, x)


def test_stated_work_is_priced(time_of):
    x = halves(1024, 1024)
    assert time_of(torch.exp, x, read_bytes=3e9) == pytest.approx(1000, rel=0.2)
    assert time_of(torch.exp, x, flops=7e11) == pytest.approx(1000, rel=0.2)


@pytest.mark.parametrize("pause", [gc.collect, torch.cuda.empty_cache])
def test_a_pause_in_each_step(time_of, pause):
    x = halves(1 << 28)
    assert time_of(lambda: (x.exp().sum(), pause())) > 2 * time_of(lambda: x.exp().sum())


def test_a_batch_that_isnt_pinned(time_of):
    def upload(is_pinned):
        batch = torch.empty(1 << 22, pin_memory=is_pinned)
        return time_of(lambda: batch.to("cuda", non_blocking=True))

    assert upload(False) > 2 * upload(True)


def test_a_graph_is_quicker_than_its_launches(time_of):
    x = halves(64)
    graph = torch.cuda.CUDAGraph()

    def many():
        for _ in range(100):
            x.add_(1)

    with torch.cuda.graph(graph):
        many()
    assert time_of(graph.replay) < time_of(many) / 2


def test_a_side_stream_hides_a_copy(time_of):
    x = halves(8192, 8192)
    batch = torch.empty(1 << 23, pin_memory=True)

    def step(stream):
        with torch.cuda.stream(stream):
            batch.to("cuda", non_blocking=True)
        x @ x
        torch.cuda.current_stream().wait_stream(stream)

    assert time_of(step, torch.cuda.Stream()) == pytest.approx(time_of(torch.mm, x, x), rel=0.01)
    assert time_of(step, torch.cuda.current_stream()) > 1.3 * time_of(torch.mm, x, x)


@pytest.mark.devperf(group=8)
def test_ddp_hides_all_but_its_last_buckets(time_of, devperf):
    layers = nn.Sequential(*(nn.Linear(4096, 4096, **HALF) for _ in range(4)))
    model = nn.parallel.DistributedDataParallel(layers)
    x = halves(16384, 4096)
    for _ in range(2):
        model(x).sum().backward()
    time_of(lambda: model(x).sum().backward())
    exposed = devperf.result.predicted.exposed_comm_us
    assert 0 < exposed < time_of(dist.all_reduce, halves(4, 4096, 4096)) / 2


@pytest.mark.devperf(group=8)
def test_buckets_may_share_a_buffer(time_of, devperf):
    first, second = halves(2, 8192, 8192)

    def step():
        work = dist.all_reduce(first, async_op=True)
        second @ second
        work.wait()

    time_of(step)
    assert devperf.result.predicted.exposed_comm_us == 0


def test_the_figures_of_a_product(time_of, devperf):
    x = halves(8192, 8192)
    time = time_of(torch.mm, x, x)
    predicted = devperf.result.predicted
    assert (predicted.bound, predicted.device_us) == ("compute", time)
    assert predicted.mfu_pct == pytest.approx(100 * 2 * 8192**3 / time / 989e6, abs=0.1)
    assert predicted.reserved_bytes >= 2 * x.nbytes
    assert "Error" in devperf.result.row


def test_a_compiled_kernel_counts_for_the_line_that_it_came_from(counted):
    @torch.compile
    def layer(x):
        product = x @ x
        return product.softmax(-1)

    x = halves(4096, 4096).requires_grad_()
    counts = counted(lambda: layer(x).backward(x)).counts
    first = layer.__wrapped__.__code__.co_firstlineno
    operators = {int(site.line.rpartition(":")[2]) - first: site.operator for site in counts.sites}
    assert operators[2] == "aten::mm"
    assert "softmax" in operators[3]
