"""Predictions for Liger-Kernel's kernels and their eager versions, beside its published times.

    python -m benchmarks.prediction.liger DATA

DATA holds github.com/linkedin/Liger-Kernel at ead96b6 (BSD-2), of which no time is in the fit.
Each runs with the release that it was taken with.
"""

import collections
import csv
import json
import multiprocessing
import pkgutil
import sys
import warnings
from pathlib import Path
from unittest import mock

import torch
from torch import nn

from pytest_devperf import TARGETS, virtual_gpu
from pytest_devperf.counting import count

from ..targets.liger import installed
from .fitting import error_line

TABLE = "Liger-Kernel/benchmark/data/all_benchmark_data.csv"
CLEARED_BYTES = 256e6
# A row has the version of the checkout, whose new kernels came out in the next release.
RELEASED_AS = {"0.2.1": "0.3.0", "0.7.0": "0.8.0"}
EAGER = "huggingface", "torch"


def fused(name):
    return pkgutil.resolve_name(f"liger_kernel.transformers.{name}")


def leaf(*shape, dtype=None):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def cross_entropy(is_fused, size, config):
    rows = config["B"] * config["T"]
    loss = fused("cross_entropy.LigerCrossEntropyLoss")() if is_fused else nn.CrossEntropyLoss()
    return loss, leaf(rows, size), torch.randint(size, (rows,))


def fused_linear_cross_entropy(is_fused, size, config):
    weight = leaf(config["V"], config["H"], dtype=config["dtype"])
    labels = torch.randint(config["V"], (size,))

    def loss(x):
        if is_fused:
            kind = fused("fused_linear_cross_entropy.LigerFusedLinearCrossEntropyLoss")
            return kind()(weight, x, labels)
        return nn.functional.cross_entropy(x @ weight.T, labels)

    return loss, leaf(size, config["H"], dtype=config["dtype"])


def embedding(is_fused, size, config):
    layer = (fused("experimental.embedding.LigerEmbedding") if is_fused else nn.Embedding)(
        size, config["D"]
    )
    return layer, torch.randint(size, (config["B"], config["T"]))


def layer_norm(is_fused, size, config):
    return (fused("layer_norm.LigerLayerNorm") if is_fused else nn.LayerNorm)(size), leaf(
        config["M"], size
    )


def rms_norm(is_fused, size, config):
    from transformers.models.llama.modeling_llama import LlamaRMSNorm

    layer = (fused("rms_norm.LigerRMSNorm") if is_fused else LlamaRMSNorm)(size)
    return layer, leaf(config["M"], size, dtype=config["dtype"])


def group_norm(is_fused, size, config):
    kind = fused("group_norm.LigerGroupNorm") if is_fused else nn.GroupNorm
    layer = kind(num_groups=size // config["channels_per_group"], num_channels=size)
    return layer, leaf(config["M"], size, config["H"])


def gated_mlp(is_fused, size, config):
    from transformers.models.llama.modeling_llama import LlamaConfig, LlamaMLP

    name = "swiglu.LigerSwiGLUMLP" if config["hidden_act"] == "silu" else "geglu.LigerGEGLUMLP"
    kind = fused(name) if is_fused else LlamaMLP
    layer = kind(LlamaConfig(hidden_act=config["hidden_act"])).to(config["dtype"])
    batch = config.get("B") or config["bsz"]
    return layer, leaf(batch, size, config["hidden_size"], dtype=config["dtype"])


def relu_squared(is_fused, size, config):
    layer = fused("relu_squared.LigerReLUSquared")() if is_fused else lambda x: x.relu().square()
    return layer, leaf(config["M"], size, dtype=config["dtype"])


def tvd(is_fused, size, config):
    rows = config["B"] * config["T"]
    loss = (
        fused("tvd.LigerTVDLoss")() if is_fused else lambda p, q: ((p - q).abs() / 2).sum() / rows
    )
    return loss, leaf(rows, size).softmax(-1), torch.randn(rows, size).softmax(-1)


BUILDERS = {
    "cross_entropy": cross_entropy,
    "fused_linear_cross_entropy": fused_linear_cross_entropy,
    "embedding": embedding,
    "layer_norm": layer_norm,
    "rms_norm": rms_norm,
    "group_norm": group_norm,
    "geglu": gated_mlp,
    "swiglu": gated_mlp,
    "relu_squared": relu_squared,
    "tvd": tvd,
}


def as_do_bench_reads(call):
    """It clears the cache before each call, which gives the host a start."""
    call()  # as in its warm-up, after which gradients add up
    predicted = count(call).predicted
    clearing_us = CLEARED_BYTES / (virtual_gpu.target().bandwidth_gbps * 1e3)
    return max(predicted.device_us, predicted.host_us - clearing_us) / 1e3


def predicted_ms(row):
    config = json.loads(row["extra_benchmark_config_str"])
    config["dtype"] = getattr(torch, config.get("dtype", "torch.float32").removeprefix("torch."))
    is_fused = row["kernel_provider"] not in EAGER
    with torch.device("cuda"):
        layer, *inputs = BUILDERS[row["kernel_name"]](is_fused, int(row["x_value"]), config)
    if row["kernel_operation_mode"] == "forward":
        return as_do_bench_reads(lambda: layer(*inputs))
    cotangent = torch.randn_like(layer(*inputs))

    def full():
        inputs[0].grad = None
        layer(*inputs).backward(cotangent, retain_graph=True)

    return as_do_bench_reads(full)


def predictions(target, site, rows):
    sys.path.insert(0, site)
    # In an old release it needs an old transformers, and no kernel needs it.
    sys.modules["liger_kernel.transformers.monkey_patch"] = mock.Mock()
    warnings.simplefilter("ignore")
    virtual_gpu.install(target)
    virtual_gpu.allow_beyond_capacity(virtual_gpu.UNLIMITED)
    return [predicted_ms(row) for row in rows]


def is_chosen(row):
    is_a_side = row["kernel_provider"] in ("liger", *EAGER)
    is_a_time = row["metric_name"] == "speed"
    is_whole = row["kernel_operation_mode"] in ("forward", "full")
    return row["kernel_name"] in BUILDERS and is_a_side and is_a_time and is_whole


def by_setup(rows):
    names = {target.model: target.name for target in TARGETS.values()}
    setups = collections.defaultdict(list)
    for row in rows:
        if row["gpu_name"] in names:
            release = RELEASED_AS.get(row["liger_version"], row["liger_version"])
            setups[names[row["gpu_name"]], release].append(row)
    return setups


def main(data):
    rows = list(filter(is_chosen, csv.DictReader((data / TABLE).read_text().splitlines())))
    ratios = collections.defaultdict(list)
    sides = collections.defaultdict(dict)
    for (target, release), own in by_setup(rows).items():
        site = data / "liger-releases" / release / "site-packages"
        if not site.exists():
            installed(data / "liger-releases", release)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            times = pool.apply(predictions, (target, str(site), own))
        for row, time in zip(own, times, strict=True):
            side = "eager" if row["kernel_provider"] in EAGER else "kernel"
            name = f"{row['kernel_name']} on {target}, {row['kernel_operation_mode']}"
            real = float(row["y_value_50"])
            for key in (f"{name}, {side}", f"~ all, {side}", "~ all"):
                ratios[key].append(time / real)
            sides[name, row["x_value"], row["extra_benchmark_config_str"]][side] = time, real
    for key, own in sorted(ratios.items()):
        print(f"{key}: {error_line(own)}")
    gains = [
        [eager / kernel for eager, kernel in zip(own["eager"], own["kernel"], strict=True)]
        for own in sides.values()
        if len(own) == 2
    ]
    rights = [(ours > 1) == (real > 1) for ours, real in gains if max(real, 1 / real) >= 1.2]
    print(f"the faster is right in {sum(rights)} of {len(rights)} that differ by 20%")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
