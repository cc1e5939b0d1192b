"""Catalogue operators, as a kernel library would gate them."""

import pytest
import torch


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["float32", "bfloat16"])
@pytest.mark.parametrize("operator", ["exp", "gelu", "softmax", "layernorm", "reduce_sum"])
def test_rowwise(devperf, operator, dtype):
    devperf.op(operator, shapes=[[512, 2048]], dtype=dtype)


# The smaller one can't keep a GPU's memory busy.
@pytest.mark.parametrize(
    "rows", [64, pytest.param(2048, marks=pytest.mark.devperf(min_utilization=10))]
)
def test_add(devperf, rows):
    devperf.op("add", shapes=[[rows, 1024], [rows, 1024]], dtype=torch.float32)


@pytest.mark.parametrize("size", [128, 512])
def test_gemm(devperf, size):
    devperf.op("gemm", shapes=[[size, size], [size, size]], dtype=torch.float32)


@pytest.mark.parametrize("causal", [False, True])
def test_attention(devperf, causal):
    devperf.op("attention", shapes=[[1, 4, 256, 64]] * 3, dtype=torch.float32, causal=causal)


@pytest.mark.parametrize("operator", ["host2device", "device2host", "device2device"])
def test_copy(devperf, operator):
    devperf.op(operator, shapes=[[2048, 1024]], dtype=torch.float32)


def test_own_softmax(devperf):
    def softmax(x):
        powers = (x - x.amax(-1, keepdim=True)).exp_()
        return powers.div_(powers.sum(-1, keepdim=True))

    devperf.op("softmax", shapes=[[512, 2048]], dtype=torch.float32, impl=softmax)
