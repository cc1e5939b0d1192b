"""The kernels that the gate's accuracy is measured on.

Each builder returns `(fn, *args)`. It takes a scale, since an accelerator needs more to do.
"""

import torch
import torch.nn.functional as F
from torch import nn, rand, randn


def _encoder_layer(n):
    layer = nn.TransformerEncoderLayer(128, 4, 256, dropout=0.0, batch_first=True)
    return layer.eval().requires_grad_(False), randn(4 * n, 64, 128)


def _mlp(n):
    mlp = nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 256))
    return mlp.requires_grad_(False), randn(64 * n, 256)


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
    "add": lambda n: (torch.add, rand(n << 20), rand(n << 20)),
    "sum": lambda n: (torch.sum, rand(n << 22)),
    "copy": lambda n: (torch.Tensor.copy_, rand(n << 21), rand(n << 21)),
    "gemv": lambda n: (torch.mv, randn(2048 * n, 1024), randn(1024)),
    "transpose": lambda n: (lambda x: x.t().contiguous(), rand(700 * n, 900)),
    "embedding": lambda n: (F.embedding, torch.randint(8192, (2048 * n,)), randn(8192, 256)),
    # Bound by compute
    "gemm": lambda n: (torch.mm, randn(384 * n, 384), randn(384, 384 * n)),
    "conv": lambda n: (F.conv2d, randn(2 * n, 32, 32, 32), randn(32, 32, 3, 3)),
    "gelu": lambda n: (F.gelu, randn(512 * n, 1024)),
    "softmax": lambda n: (lambda x: x.softmax(-1), randn(512 * n, 1024)),
    "sort": lambda n: (torch.sort, randn(32 * n, 1024)),
    "attention": lambda n: (F.scaled_dot_product_attention, *randn(3, n, 4, 256, 64)),
    "cumsum": lambda n: (lambda x: x.cumsum(-1), randn(256 * n, 2048)),
    # Bound by dispatch
    "tiny_mul": lambda n: (torch.mul, rand(16), rand(16)),
    "views": lambda n: (lambda x: x.view(8, 8).t()[1:].unsqueeze(0), rand(64)),
    "short_chain": lambda n: (_short_chain, rand(128)),
    "tiny_linear": lambda n: (F.linear, randn(4, 32), randn(32, 32), randn(32)),
    # Allocating
    "zeros": lambda n: (lambda x: x.new_zeros(10 * n << 20), rand(1)),
    "cat": lambda n: (torch.cat, [rand(256 * n, 512) for _ in range(8)]),
    "upcast": lambda n: (torch.Tensor.float, rand(n << 21).bfloat16()),
    # Composite
    "rms_norm": lambda n: (_rms_norm, randn(512 * n, 1024), rand(1024)),
    "rotary": lambda n: (_rotary, randn(8 * n, 256, 128), rand(256, 64), rand(256, 64)),
    "mlp": _mlp,
    "encoder_layer": _encoder_layer,
    "gradient": lambda n: (_gradient, randn(128 * n, 256), randn(256, 256)),
}


def _swiglu(gate, up):
    return F.silu(gate) * up


def _padded_conv(x, weight):
    return F.conv2d(x, weight, padding=1)


# They stream 4 to 16 MiB, which partly fits a cache that other tenants share.
STREAMING = {
    "large_rotary": lambda n: (_rotary, randn(32 * n, 512, 128), rand(512, 64), rand(512, 64)),
    "large_transpose": lambda n: (lambda x: x.t().contiguous(), rand(2048 * n, 1024)),
    "small_conv": lambda n: (_padded_conv, randn(8 * n, 16, 96, 96), randn(16, 16, 3, 3)),
    "swiglu": lambda n: (_swiglu, *randn(2, 1024 * n, 1024)),
    "layer_norm": lambda n: (lambda x: F.layer_norm(x, [1024]), randn(2048 * n, 1024)),
    "split_heads": lambda n: (lambda x: x.transpose(1, 2).contiguous(), rand(8 * n, 512, 8, 64)),
}


def _dropout_norm(x, residual):
    return F.layer_norm(F.dropout(x, 0.1) + residual, x.shape[-1:])


def _nested_lists(x):
    return sorted({f"{i}:{j}": (i, j) for i in range(20) for j in range(10)}), x.neg()


def _lstm(n):
    return nn.LSTM(64, 64).requires_grad_(False), randn(16, 8 * n, 64)


def _conv_block(n):
    block = nn.Sequential(nn.Conv2d(16, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2))
    return block.eval().requires_grad_(False), randn(4 * n, 16, 48, 48)


def _ints(high, *shape):
    return torch.randint(high, shape)


# No constant of the rule was chosen on these.
HELD_OUT = {
    "where": lambda n: (torch.where, rand(n << 19) > 0.5, rand(n << 19), rand(n << 19)),
    "lerp": lambda n: (torch.lerp, *rand(3, 3 * n << 18)),
    "amax": lambda n: (lambda x: x.amax(0), rand(1500 * n, 1100)),
    "flip": lambda n: (lambda x: x.flip(1), rand(900 * n, 1024)),
    "gather": lambda n: (lambda x, i: x.gather(1, i), rand(512 * n, 999), _ints(999, 512 * n, 256)),
    "pad": lambda n: (lambda x: F.pad(x, (3, 5)), rand(1000 * n, 700)),
    "bmm": lambda n: (torch.bmm, *randn(2, 24 * n, 96, 96)),
    "cholesky": lambda n: (torch.linalg.cholesky, torch.eye(300 * n) + 0.5),
    "fft": lambda n: (torch.fft.rfft, randn(128 * n, 2048)),
    "erf": lambda n: (torch.erf, randn(400 * n, 1000)),
    "topk": lambda n: (lambda x: x.topk(8), randn(64 * n, 4096)),
    "cdist": lambda n: (torch.cdist, *randn(2, 300 * n, 64)),
    "interpolate": lambda n: (lambda x: F.interpolate(x, (96, 96)), rand(n, 32, 40, 40)),
    "bincount": lambda n: (torch.bincount, _ints(500, 300_000 * n)),
    "tiny_softmax": lambda n: (lambda x: x.softmax(-1), rand(4, 16)),
    "tiny_stack": lambda n: (torch.stack, list(rand(12, 8))),
    "indexing": lambda n: (lambda x: x[1:, ::2][..., None].squeeze(-1), rand(9, 9)),
    "python": lambda n: (_nested_lists, rand(8)),
    "repeat": lambda n: (lambda x: x.repeat(4, 2), rand(300 * n, 500)),
    "downcast": lambda n: (torch.Tensor.half, rand(3 * n << 19)),
    "cross_entropy": lambda n: (F.cross_entropy, randn(128 * n, 4000), _ints(4000, 128 * n)),
    "dropout_norm": lambda n: (_dropout_norm, *randn(2, 128 * n, 768)),
    "group_norm": lambda n: (lambda x: F.group_norm(x, 8), randn(4 * n, 64, 48, 48)),
    "lstm": _lstm,
    "conv_block": _conv_block,
}
