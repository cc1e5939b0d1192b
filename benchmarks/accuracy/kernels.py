"""The kernels that the gate's accuracy is measured on. Each builder returns `(fn, *args)`."""

import torch
import torch.nn.functional as F
from torch import nn, rand, randn


def _encoder_layer():
    layer = nn.TransformerEncoderLayer(128, 4, 256, dropout=0.0, batch_first=True)
    return layer.eval().requires_grad_(False), randn(4, 64, 128)


def _mlp():
    mlp = nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 256))
    return mlp.requires_grad_(False), randn(64, 256)


def _rms_norm(x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


def _rotary(x, cos, sin):
    left, right = x.chunk(2, dim=-1)
    return torch.cat([left * cos - right * sin, left * sin + right * cos], dim=-1)


def _gradient(x, weight):
    weight = weight.detach().requires_grad_()
    return torch.autograd.grad(torch.tanh(x @ weight).sum(), weight)


def _short_chain(x):
    for _ in range(10):
        x = (x + 1).relu()
    return x


KERNELS = {
    # Bound by memory
    "add": lambda: (torch.add, rand(1 << 20), rand(1 << 20)),
    "sum": lambda: (torch.sum, rand(1 << 22)),
    "copy": lambda: (torch.Tensor.copy_, rand(1 << 21), rand(1 << 21)),
    "gemv": lambda: (torch.mv, randn(2048, 1024), randn(1024)),
    "transpose": lambda: (lambda x: x.t().contiguous(), rand(700, 900)),
    "embedding": lambda: (F.embedding, torch.randint(8192, (2048,)), randn(8192, 256)),
    # Bound by compute
    "gemm": lambda: (torch.mm, randn(384, 384), randn(384, 384)),
    "conv": lambda: (F.conv2d, randn(2, 32, 32, 32), randn(32, 32, 3, 3)),
    "gelu": lambda: (F.gelu, randn(512, 1024)),
    "softmax": lambda: (lambda x: x.softmax(-1), randn(512, 1024)),
    "sort": lambda: (torch.sort, randn(32, 1024)),
    "attention": lambda: (F.scaled_dot_product_attention, *randn(3, 1, 4, 256, 64)),
    "cumsum": lambda: (lambda x: x.cumsum(-1), randn(256, 2048)),
    # Bound by dispatch
    "tiny_mul": lambda: (torch.mul, rand(16), rand(16)),
    "views": lambda: (lambda x: x.view(8, 8).t()[1:].unsqueeze(0), rand(64)),
    "short_chain": lambda: (_short_chain, rand(128)),
    "tiny_linear": lambda: (F.linear, randn(4, 32), randn(32, 32), randn(32)),
    # Allocating
    "zeros": lambda: (lambda x: x.new_zeros(10 << 20), rand(1)),
    "cat": lambda: (torch.cat, [rand(256, 512) for _ in range(8)]),
    "upcast": lambda: (torch.Tensor.float, rand(1 << 21).bfloat16()),
    # Composite
    "rms_norm": lambda: (_rms_norm, randn(512, 1024), rand(1024)),
    "rotary": lambda: (_rotary, randn(8, 256, 128), rand(256, 64), rand(256, 64)),
    "mlp": _mlp,
    "encoder_layer": _encoder_layer,
    "gradient": lambda: (_gradient, randn(128, 256), randn(256, 256)),
}
