"""Memory is what torch's caching allocator would make of it."""

import io
import resource

import pytest
import torch
import torch.nn.functional as F

GIB = 1 << 30
MIB = 1 << 20


def block(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")


@pytest.mark.parametrize(
    ("size", "reserved"), [(1, 2 * MIB), (MIB + 1, 20 * MIB), (11 * MIB, 12 * MIB)]
)
def test_a_block_comes_from_a_segment(devperf, size, reserved):
    before = torch.cuda.memory_reserved()
    kept = block(size)
    assert torch.cuda.memory_reserved() - before == reserved
    del kept
    assert torch.cuda.memory_reserved() - before == reserved
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == before


def test_another_stream_cant_use_a_cached_block(devperf):
    block(GIB)
    block(GIB)
    assert torch.cuda.memory_reserved() // GIB == 1
    with torch.cuda.stream(torch.cuda.Stream()):
        block(GIB)
    assert torch.cuda.memory_reserved() // GIB == 2


@pytest.mark.parametrize(("setting", "reserved"), [("", 6), ("expandable_segments:True", 3)])
def test_an_expandable_segment_grows(devperf, monkeypatch, setting, reserved):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", setting)
    for size in (1, 2, 3):
        block(size * GIB)
    assert torch.cuda.max_memory_reserved() // GIB == reserved


def test_running_out_says_what_was_live(devperf):
    kept = [block(30 * GIB) for _ in range(2)]
    with pytest.raises(torch.OutOfMemoryError, match=r"CUDA out of memory.*2 of 30.00 GiB"):
        block(30 * GIB)
    assert torch.cuda.memory_allocated() // GIB == len(kept) * 30
    assert torch.cuda.mem_get_info()[0] // GIB == 18
    assert "Allocated memory" in torch.cuda.memory_summary()


def test_a_case_may_search_for_its_batch_size(devperf):
    def largest():
        for size in (200, 100, 50):
            try:
                return len(block(size * GIB)) // GIB
            except torch.OutOfMemoryError:
                continue
        return 0

    assert devperf(largest) == 50


def test_a_graph_keeps_what_its_capture_has_used(counted):
    x = block(GIB)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x.repeat(8).sum(dtype=torch.uint8)
    assert counted(graph.replay).total_memory_bytes // GIB == 9


@pytest.mark.parametrize("operator", [lambda x: x.softmax(-1), lambda x: F.layer_norm(x, (512,))])
def test_a_kernels_own_copy_counts_like_one_that_is_spelt_out(counted, operator):
    x = torch.empty(64, 512, 1024, device="cuda").transpose(1, 2)
    hidden = counted(operator, x)
    spelt_out = counted(lambda x: operator(x.contiguous()), x)
    assert hidden.counts.bytes == spelt_out.counts.bytes
    assert hidden.trace.peak_bytes == spelt_out.trace.peak_bytes


def test_a_model_that_goes_to_the_host_or_a_file_fills_neither(devperf):
    layer = torch.nn.Linear(32768, 32768, device="cuda")
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    file = io.BytesIO()
    torch.save(layer.state_dict(), file)
    file.seek(0)
    layer.load_state_dict(torch.load(file))
    layer.cpu()
    assert layer.weight.shape == (32768, 32768)
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < GIB // 2 // 1024


def test_each_device_has_its_own_memory(devperf):
    x = torch.empty(GIB, dtype=torch.uint8, device="cuda:1")
    assert (x.neg().device.index, torch.cuda.memory_allocated(1)) == (1, GIB)
    assert torch.cuda.memory_allocated(0) < GIB
