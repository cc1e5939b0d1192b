"""The steps whose peaks on an A100 Liger-Kernel has published, in plain torch."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

HALF = {"device": "cuda", "dtype": torch.bfloat16}


def measure(devperf, step):
    step()  # the published figure is the median of ten steps, so the gradients exist
    devperf(step)


@pytest.mark.parametrize("size", [32768, 65536, 131072])
def test_cross_entropy(devperf, size):
    logits = torch.randn(16384, size, device="cuda", requires_grad=True)
    labels = torch.randint(size, (16384,), device="cuda")
    measure(devperf, lambda: F.cross_entropy(logits, labels).backward())


@pytest.mark.parametrize("size", [8192, 16384, 32768])
def test_linear_cross_entropy(devperf, size):
    # The published script also holds the head of Liger's own version.
    head, _ = (nn.Linear(4096, 128256, bias=False, **HALF) for _ in range(2))
    x = torch.randn(size, 4096, requires_grad=True, **HALF)
    labels = torch.randint(128256, (size,), device="cuda")
    measure(devperf, lambda: F.cross_entropy(head(x), labels).backward())


@pytest.mark.parametrize("size", [4096, 8192, 16384])
def test_layer_norm(devperf, size):
    norm = nn.LayerNorm(size, device="cuda")
    x = torch.randn(4096, size, device="cuda", requires_grad=True)
    cotangent = torch.randn_like(x)
    measure(devperf, lambda: norm(x).backward(cotangent, retain_graph=True))


@pytest.mark.parametrize("size", [8192, 16384, 32768])
def test_rms_norm(devperf, size):
    from transformers.models.llama.modeling_llama import LlamaRMSNorm

    norm = LlamaRMSNorm(size).cuda()
    x = torch.randn(2048, size, requires_grad=True, **HALF)
    cotangent = torch.randn_like(x)
    measure(devperf, lambda: norm(x).backward(cotangent, retain_graph=True))


def measure_mlp(devperf, activation, batch, length):
    from transformers.models.llama.modeling_llama import LlamaConfig, LlamaMLP

    with torch.device("cuda"):
        mlp = LlamaMLP(LlamaConfig(hidden_act=activation)).bfloat16()
    x = torch.randn(batch, length, 4096, requires_grad=True, **HALF)

    def step():
        y = mlp(x)
        y.backward(torch.randn_like(y), retain_graph=True)

    measure(devperf, step)


@pytest.mark.parametrize("size", [2048, 4096, 8192])
def test_swiglu(devperf, size):
    measure_mlp(devperf, "silu", 4, size)


@pytest.mark.parametrize("size", [2048, 4096, 8192])
def test_geglu(devperf, size):
    measure_mlp(devperf, "gelu_pytorch_tanh", 8, size)
