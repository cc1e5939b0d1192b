"""A launch's work follows from its grid, its loops and its masks."""

import pytest
import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from pytest_devperf.gc_pause import gc_paused

triton = pytest.importorskip("triton")
tl = triton.language
HALF = {"device": "cuda", "dtype": torch.float16}
SIDE = 2048


@triton.jit
def product(a, b, c, side, TILE: tl.constexpr, LOWER: tl.constexpr = False):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for first in range(0, (tl.program_id(0) + 1) * TILE if LOWER else side, 32):
        depth = first + tl.arange(0, 32)
        left = tl.load(a + rows[:, None] * side + depth[None, :])
        total += tl.dot(left, tl.load(b + depth[:, None] * side + columns[None, :]))
    tl.store(c + rows[:, None] * side + columns[None, :], total)


def multiplying(kernel, **keywords):
    matrices = [torch.empty(SIDE, SIDE, **HALF) for _ in range(3)]
    return lambda: kernel[lambda meta: (SIDE // meta["TILE"],) * 2](*matrices, SIDE, **keywords)


def tuned_among(*tiles):
    return triton.autotune([triton.Config({"TILE": tile}) for tile in tiles], key=[])(product)


@triton.jit
def copy_rows(source, rows, out, count, WIDTH: tl.constexpr):
    at = tl.arange(0, WIDTH)
    row = tl.load(rows + tl.program_id(0))
    values = tl.load(source + row * WIDTH + at, mask=at < count)
    tl.store(out + tl.program_id(0) * WIDTH + at, values, mask=at < count)


@triton.jit
def fill(out, count, OFFSETS: tl.constexpr = tl.int64):
    at = tl.program_id(0).to(OFFSETS) * 1024 + tl.arange(0, 1024)
    tl.store(out + at, 1.0, mask=at < count)


@triton.jit
def sum_up_to(x, lengths, out):
    total = tl.zeros((1024,), tl.float32)
    for first in range(0, tl.load(lengths + tl.program_id(0)), 1024):
        total += tl.load(x + tl.program_id(0) * 1048576 + first + tl.arange(0, 1024))
    tl.store(out + tl.program_id(0), tl.sum(total))


def test_a_product_has_its_flops_and_its_distinct_bytes(counted, devperf):
    times = []
    for tile in (128, 16):
        counts = counted(multiplying(product, TILE=tile)).counts
        assert counts.flops_by_dtype == {"float16": 2 * SIDE**3}
        assert counts.bytes == pytest.approx(3 * 2 * SIDE**2, rel=0.02)
        times.append(devperf.result.predicted.time_us)
    assert times[1] > 3 * times[0]


def test_a_loop_that_depends_on_its_program(counted):
    counts = counted(multiplying(product, TILE=128, LOWER=True)).counts
    assert counts.flops == pytest.approx(SIDE**3 * 17 / 16, rel=0.02)


def test_a_gather_moves_only_its_rows_and_only_what_its_mask_allows(counted):
    table = torch.empty(100_000, 1024, **HALF)
    rows = torch.randperm(100_000, device="cuda")[:512]
    out = torch.empty(512, 1024, **HALF)
    counts = counted(lambda: copy_rows[(512,)](table, rows, out, 256, 1024)).counts
    assert counts.bytes == pytest.approx(rows.nbytes + 2 * out.nbytes / 4, rel=0.02)


def test_lengths_give_their_real_values(counted):
    x = torch.empty(4, 1 << 20, device="cuda")
    lengths = torch.tensor([1 << 20, 1 << 10, 1 << 16, 1 << 18], device="cuda")
    counts = counted(lambda: sum_up_to[(4,)](x, lengths, x.new_empty(4))).counts
    assert counts.bytes == pytest.approx(4 * lengths.sum().item(), rel=0.02)


def test_one_program_cant_fill_the_gpu(counted, devperf):
    x = torch.empty(1 << 20, device="cuda")
    counted(lambda: sum_up_to[(1,)](x, torch.full((1,), 1 << 20, device="cuda"), x))
    alone = devperf.result.predicted.device_us
    counted(torch.sum, x)
    assert alone > 10 * devperf.result.predicted.device_us


def test_the_last_program_may_overrun():
    out = torch.empty(1_000_000, device="cuda")
    fill[(977,)](out, 1_000_000)
    with pytest.raises(RuntimeError, match="outside"):
        fill[(977,)](out, 1_000_001 + 128)


def test_offsets_may_overflow():
    out = torch.empty(1 << 32, **HALF)
    fill[(1 << 22,)](out, 1 << 32)
    with pytest.raises(RuntimeError, match="int32"):
        fill[(1 << 22,)](out, 1 << 32, tl.int32)


def test_the_fastest_configuration_wins(counted):
    kernel = tuned_among(16, 128, 32)
    counted(multiplying(kernel))
    assert kernel.best_config.kwargs == {"TILE": 128}


def test_a_configuration_that_doesnt_compile_raises_even_if_another_would_win():
    with pytest.raises(triton.CompilationError):
        multiplying(tuned_among(128, 48))()


def test_do_bench_gives_the_prediction(counted, devperf):
    call = multiplying(product, TILE=128)
    counted(call)
    predicted = devperf.result.predicted.device_us
    assert triton.testing.do_bench(call) == pytest.approx(predicted / 1000, rel=0.01)


def test_a_compiled_lookup_reads_only_its_rows(counted):
    table = torch.empty(100_000, 4096, **HALF)
    tokens = torch.randperm(100_000, device="cuda")[:2048]
    counts = counted(torch.compile(lambda: table[tokens] * 2)).counts
    assert counts.bytes == pytest.approx(2 * 2048 * 4096 * 2, rel=0.05)


MASKS = {
    "full": lambda batch, head, query, key: query + key >= 0,
    "causal": lambda batch, head, query, key: query >= key,
    "window": lambda batch, head, query, key: (query >= key) & (query - key < 512),
    "documents": lambda batch, head, query, key: query // 1000 == key // 1000,
}


def test_flex_attention_skips_the_blocks_that_its_mask_leaves_out(counted):
    attend = torch.compile(flex_attention)
    tensors = [torch.randn(4, 8, 4096, 64, **HALF) for _ in range(3)]
    for rule in MASKS.values():
        mask = create_block_mask(rule, None, None, 4096, 4096, device="cuda")
        counts = counted(lambda mask: attend(*tensors, block_mask=mask), mask).counts
        pairs = 4096**2 * (1 - mask.sparsity() / 100)
        assert counts.flops == pytest.approx(4 * 8 * pairs * 4 * 64, rel=0.05)
        assert counts.bytes == pytest.approx(4 * tensors[0].nbytes, rel=0.05)


def test_a_launch_keeps_no_tensor_alive():
    before = torch.cuda.memory_allocated()
    with gc_paused():
        multiplying(product, TILE=32, LOWER=True)()
        assert torch.cuda.memory_allocated() == before


def test_its_launcher_takes_the_host_longer_than_an_operator(counted, devperf):
    x = torch.empty(SIDE, SIDE, **HALF)
    counted(x.exp)
    plain = devperf.result.predicted.host_us
    counted(multiplying(product, TILE=64))
    assert devperf.result.predicted.host_us > 2 * plain


def test_an_autotuner_looks_past_the_configurations_that_spill(counted):
    options = [{"num_warps": warps, "num_stages": n} for warps in (2, 16) for n in (2, 3, 4)]
    configs = [triton.Config({"TILE": 128}, **each) for each in options]
    case = counted(multiplying(triton.autotune(configs, key=[])(product)))
    assert "num_warps=16" in case.kernels[0].configuration


@triton.jit
def add_up_tables(addresses, out, WIDTH: tl.constexpr):
    at = tl.arange(0, WIDTH)
    row = tl.load(addresses + tl.program_id(0) % 2).to(tl.pointer_type(tl.float16))
    tl.store(out + tl.program_id(0), tl.sum(tl.load(row + at)))


def test_memory_behind_a_table_of_addresses_counts_once(counted):
    rows = [torch.empty(4096, **HALF) for _ in range(2)]
    addresses = torch.tensor([row.data_ptr() for row in rows], device="cuda")
    out = torch.empty(64, **HALF)
    counts = counted(lambda: add_up_tables[(64,)](addresses, out, 4096)).counts
    assert counts.bytes == pytest.approx(2 * rows[0].nbytes, rel=0.02)
