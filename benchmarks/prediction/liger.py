"""Predictions for Liger-Kernel's kernels and their eager versions, beside its published times.

    python -m benchmarks.prediction.liger DATA

DATA holds github.com/linkedin/Liger-Kernel at ead96b6 (BSD-2), and its package must be installed.
None of these times is in the fit. Most were taken with older releases of the kernels.
"""

import collections
import csv
import json
import multiprocessing
import sys
import warnings
from pathlib import Path

import torch
from torch import nn

from pytest_devperf import TARGETS, virtual_gpu

from .fitting import error_line

TABLE = "Liger-Kernel/benchmark/data/all_benchmark_data.csv"
EAGER = "huggingface", "torch"


def leaf(*shape, dtype=None):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


def cross_entropy(liger, size, config):
    rows = config["B"] * config["T"]
    loss = liger.LigerCrossEntropyLoss() if liger else nn.CrossEntropyLoss()
    return loss, leaf(rows, size), torch.randint(size, (rows,))


def fused_linear_cross_entropy(liger, size, config):
    weight = leaf(config["V"], config["H"], dtype=config["dtype"])
    labels = torch.randint(config["V"], (size,))

    def loss(x):
        if liger:
            return liger.LigerFusedLinearCrossEntropyLoss()(weight, x, labels)
        return nn.functional.cross_entropy(x @ weight.T, labels)

    return loss, leaf(size, config["H"], dtype=config["dtype"])


def embedding(liger, size, config):
    layer = (liger.experimental.LigerEmbedding if liger else nn.Embedding)(size, config["D"])
    return layer, torch.randint(size, (config["B"], config["T"]))


def layer_norm(liger, size, config):
    return (liger.LigerLayerNorm if liger else nn.LayerNorm)(size), leaf(config["M"], size)


def rms_norm(liger, size, config):
    from transformers.models.llama.modeling_llama import LlamaRMSNorm

    layer = (liger.LigerRMSNorm if liger else LlamaRMSNorm)(size)
    return layer, leaf(config["M"], size, dtype=config["dtype"])


def group_norm(liger, size, config):
    kind = liger.group_norm.LigerGroupNorm if liger else nn.GroupNorm
    layer = kind(num_groups=size // config["channels_per_group"], num_channels=size)
    return layer, leaf(config["M"], size, config["H"])


def gated_mlp(liger, size, config):
    from transformers.models.llama.modeling_llama import LlamaConfig, LlamaMLP

    fused = "LigerSwiGLUMLP" if config["hidden_act"] == "silu" else "LigerGEGLUMLP"
    kind = getattr(liger, fused) if liger else LlamaMLP
    layer = kind(LlamaConfig(hidden_act=config["hidden_act"])).to(config["dtype"])
    batch = config.get("B") or config["bsz"]
    return layer, leaf(batch, size, config["hidden_size"], dtype=config["dtype"])


def relu_squared(liger, size, config):
    layer = liger.LigerReLUSquared() if liger else lambda x: x.relu().square()
    return layer, leaf(config["M"], size, dtype=config["dtype"])


def tvd(liger, size, config):
    rows = config["B"] * config["T"]
    loss = liger.LigerTVDLoss() if liger else lambda p, q: ((p - q).abs() / 2).sum() / rows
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


def predicted_ms(row):
    import liger_kernel.transformers.experimental
    import liger_kernel.transformers.group_norm
    import triton.testing

    config = json.loads(row["extra_benchmark_config_str"])
    config["dtype"] = getattr(torch, config.get("dtype", "torch.float32").removeprefix("torch."))
    liger = None if row["kernel_provider"] in EAGER else liger_kernel.transformers
    with torch.device("cuda"):
        layer, *inputs = BUILDERS[row["kernel_name"]](liger, int(row["x_value"]), config)
    if row["kernel_operation_mode"] == "forward":
        return triton.testing.do_bench(lambda: layer(*inputs))
    cotangent = torch.randn_like(layer(*inputs))

    def full():
        inputs[0].grad = None
        layer(*inputs).backward(cotangent, retain_graph=True)

    return triton.testing.do_bench(full)


def predictions(target, rows):
    warnings.simplefilter("ignore")
    virtual_gpu.install(target)
    virtual_gpu.allow_beyond_capacity(virtual_gpu.UNLIMITED)
    return [predicted_ms(row) for row in rows]


def is_chosen(row):
    is_a_side = row["kernel_provider"] in ("liger", *EAGER)
    is_a_time = row["metric_name"] == "speed"
    is_whole = row["kernel_operation_mode"] in ("forward", "full")
    return row["kernel_name"] in BUILDERS and is_a_side and is_a_time and is_whole


def main(data):
    rows = list(filter(is_chosen, csv.DictReader((data / TABLE).read_text().splitlines())))
    ratios = collections.defaultdict(list)
    sides = collections.defaultdict(dict)
    for target in TARGETS.values():
        own = [row for row in rows if row["gpu_name"] == target.model]
        if not own:
            continue
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            times = pool.apply(predictions, (target.name, own))
        for row, time in zip(own, times, strict=True):
            side = "eager" if row["kernel_provider"] in EAGER else "kernel"
            name = f"{row['kernel_name']} on {target.name}, {row['kernel_operation_mode']}"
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
