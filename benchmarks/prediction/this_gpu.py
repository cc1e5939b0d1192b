"""Predictions beside real times on the GPU at hand, and the constants that fit it best.

    python -m benchmarks.prediction.this_gpu OUT

OUT/constants.json is for the `constants` of a target of your own.
"""

import dataclasses
import itertools
import json
import multiprocessing
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.benchmark import Timer

from pytest_devperf import virtual_gpu
from pytest_devperf.prediction.constants import Model

from ..targets.real import target_at_hand
from .fitting import fitted, score
from .traced import sample_of


def halves(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.float16)


def product(rows, columns, depth):
    left = halves(rows, depth)
    right = halves(depth, columns)
    return lambda: left @ right


def streaming(name, rows, width):
    x = halves(rows, width)
    calls = {
        "exp": x.exp,
        "broadcast": lambda: x * x[0],
        "sum": lambda: x.sum(-1),
        "softmax": lambda: x.softmax(-1),
        "norm": lambda: F.layer_norm(x, [width]),
    }
    return calls[name]


def attention(length, head, is_causal):
    q = halves(16384 // length, 16, length, head)
    return lambda: F.scaled_dot_product_attention(q, q, q, is_causal=is_causal)


def convolution(channels, side, is_channels_last):
    layout = torch.channels_last if is_channels_last else torch.contiguous_format
    x = halves(64, channels, side, side).contiguous(memory_format=layout)
    weight = halves(channels, channels, 3, 3).contiguous(memory_format=layout)
    return lambda: F.conv2d(x, weight, padding=1)


def training(width, length):
    layer = nn.TransformerEncoderLayer(width, width // 64, 4 * width, batch_first=True)
    model = nn.TransformerEncoder(layer, 2).half().cuda()
    x = halves(8, length, width)
    return lambda: model(x).sum().backward()


# Each kind of work has the constants that it fits, and the values of its arguments.
KINDS = {
    product: (
        "product_us product_memory product_half small_tile prologue unaligned",
        ([16, 512, 8192], [1024, 4095, 4096], [768, 4096]),
    ),
    streaming: (
        "dense cache_gain strided_per_ns reduction_per_ns softmax_per_ns normalization_per_ns",
        (["exp", "broadcast", "sum", "softmax", "norm"], [4096, 16384], [2048, 8192]),
    ),
    attention: (
        "attention_ramp flash_attention cudnn_attention",
        ([512, 2048, 8192], [64, 128], [False, True]),
    ),
    convolution: ("convolution transposes", ([64, 128, 256], [28, 56], [False, True])),
    training: ("attention_backward", ([512, 1024, 2048], [256, 1024, 2048])),
}
CASES = [(kind, own) for kind, (_, axes) in KINDS.items() for own in itertools.product(*axes)]


def real_us(kind, arguments):
    timer = Timer("call()", globals={"call": kind(*arguments)})
    return timer.blocked_autorange(min_run_time=0.1).median * 1e6


def traced_samples(target):
    """They have no real times yet."""
    virtual_gpu.install(target)
    return [sample_of(f"{kind.__name__}{own}", 0, kind(*own)) for kind, own in CASES]


def fit(model, samples):
    """Returns the constants, and prints the errors without them and with them."""
    constants = {}
    for kind, (names, _) in KINDS.items():
        own = [each for each in samples if each.name.startswith(kind.__name__)]
        kept_out = [each for each in own if each.is_kept_out]
        used = [each for each in own if not each.is_kept_out]
        known = Model(model.target, dataclasses.replace(model.constants, **constants))
        constants |= fitted(known, names.split(), used)
        better = Model(model.target, dataclasses.replace(model.constants, **constants))
        print(f"{kind.__name__}, as released: {score(own, model)}")
        print(f"{kind.__name__}, fitted here: {score(kept_out, better)}")
    return constants


def main(out):
    model = Model(target_at_hand())
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        traced = pool.apply(traced_samples, (model.target,))
    samples = []
    for case, sample in zip(CASES, traced, strict=True):
        samples.append(sample._replace(real_us=real_us(*case)))
        print(f"{sample.name}: {sample.predicted_us(model):.1f} / {samples[-1].real_us:.1f} us")
    (out / "constants.json").write_text(json.dumps(fit(model, samples), indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
