"""It raises what a GPU raises, and runs what one runs."""

import ctypes

import pytest
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.distributed.fsdp import fully_shard

from pytest_devperf.errors import CannotRun


def gpu(*shape, dtype=torch.bfloat16):
    return torch.ones(shape, dtype=dtype, device="cuda")


REFUSED = {
    "same dtype": lambda n: F.linear(gpu(n, n, dtype=torch.float32), gpu(n, n)),
    "same device": lambda n: F.layer_norm(gpu(n, n), (n,), torch.ones(n, dtype=torch.bfloat16)),
    "two devices": lambda n: gpu(n, n) + gpu(n, n).to("cuda:1"),
    "overflow": lambda n: gpu(n, n, dtype=torch.half).masked_fill(gpu(n, dtype=torch.bool), -1e9),
    "not implemented": lambda n: gpu(n, n, dtype=torch.int64) @ gpu(n, n, dtype=torch.int64),
    "written-to": lambda n: gpu(1, n).expand(n, n).add_(gpu(n, n)),
}


@pytest.mark.parametrize("size", [8, 4096])
@pytest.mark.parametrize("message", REFUSED)
def test_a_fault_raises_at_any_size(devperf, message, size):
    with pytest.raises(RuntimeError, match=message):
        REFUSED[message](size)


def test_a_capture_refuses_a_wait(devperf):
    x = gpu(8)
    with pytest.raises(RuntimeError, match="capturing"), torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.sum().item()


def test_a_made_up_index_is_never_out_of_range(devperf):
    guessed = (gpu(2048, 2048) @ gpu(2048, 2048))[0, :8].mul(1e6).long()
    assert F.embedding(guessed, gpu(4, 2)).shape == (8, 2)


WAITING = {
    "a masked write of a tensor": lambda x, mask, zero: x.__setitem__(mask, zero),
    "a fill with a tensor": lambda x, mask, zero: x.masked_fill(mask, zero),
    "emptying the cache": lambda x, mask, zero: torch.cuda.empty_cache(),
    "an event": lambda x, mask, zero: torch.cuda.current_stream().record_event().synchronize(),
    "a stream": lambda x, mask, zero: torch.cuda.current_stream().synchronize(),
}


@pytest.mark.parametrize("name", WAITING)
def test_a_wait_counts_once(counted, name):
    x = gpu(1024, 1024)
    assert counted(WAITING[name], x, x > 0, x.new_zeros(())).counts.syncs == 1


@pytest.mark.devperf(group=8)
def test_a_script_makes_its_group_and_initializes_after_sharding(devperf):
    dist.init_process_group("nccl", world_size=8, rank=0)
    layer = torch.nn.Linear(4096, 4096, device="meta")
    fully_shard(layer)
    layer.to_empty(device="cuda")
    torch.nn.init.trunc_normal_(layer.weight, std=0.02, a=-0.06, b=0.06)
    assert layer.weight.to_local().shape == (512, 4096)


def test_native_code_never_gets_a_gpu_tensor(devperf):
    x = gpu(8)
    with pytest.raises(CannotRun, match="register_fake"):
        ctypes.CDLL(None).memset(ctypes.c_void_p(x.data_ptr()), 0, 1)
    assert x.sum() == 8


def test_a_fake_stands_in_for_native_code(counted):
    @torch.library.custom_op("tests::wrapped", mutates_args=(), device_types="cuda")
    def wrapped(x: torch.Tensor) -> torch.Tensor:
        ctypes.CDLL(None).memset(ctypes.c_void_p(x.data_ptr()), 0, 1)
        return x.clone()

    wrapped.register_fake(torch.empty_like)
    assert counted(wrapped, gpu(1024, 1024)).trace.operators == {"tests::wrapped": 1}


def test_the_error_for_a_missing_fake_shows_lines_that_cure_it(counted):
    torch.library.define("tests::bare", "(Tensor x) -> Tensor")
    x = gpu(1024, 1024)
    with pytest.raises(CannotRun) as raised:
        torch.ops.tests.bare(x)
    for line in str(raised.value).splitlines()[1:]:
        exec(line.strip(), globals())
    assert counted(torch.ops.tests.bare, x).counts.flops == 2 * x.numel()


def test_sampling_until_none_is_rejected_ends(devperf):
    weight = torch.empty(4096, 4096, device="cuda").normal_()
    for _ in range(100):
        rejected = (weight < -3) | (weight > 3.5)
        weight = torch.where(rejected, torch.empty_like(weight).normal_(), weight)
    assert not torch.cat([rejected, rejected], 1).any()
