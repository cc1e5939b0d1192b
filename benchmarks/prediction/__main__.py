"""Fits the model's constants to published times, and scores it on the third that it kept out.

    python -m benchmarks.prediction DATA [--write]

DATA holds a checkout of each repository in `SOURCES`, under its name. This needs pandas, pyarrow
and timm. The first run traces some hundred models, which takes about ten minutes.
"""

import argparse
import collections
import json
import pickle
import subprocess
import sys
from pathlib import Path

from pytest_devperf import TARGETS
from pytest_devperf.prediction.constants import ALL, FITTED, Constants, Model, known_of

from . import tables
from .fitting import fitted, score

SOURCES = {
    "aiconfigurator": "github.com/ai-dynamo/aiconfigurator at 095f58a (Apache-2.0)",
    "vidur": "github.com/microsoft/vidur at 7d47513 (MIT)",
    "NeuSight": "github.com/sitar-lab/NeuSight at 6945927 (MIT)",
    "TraceLens": "github.com/AMD-AGI/TraceLens at 171dd74 (MIT)",
    "timm": "github.com/huggingface/pytorch-image-models at aa4b585 (Apache-2.0)",
}
PRODUCTS = "product_us product_memory product_half small_tile prologue last_wave"
FAMILIES = "strided transposed reduction normalization softmax gather"
VISION = (
    "dense clock batch_norm_per_ns batch_norm_channels_last_per_ns pooling_per_ns cache_gain "
    "product_half product_memory small_tile prologue convolution convolution_memory transposes "
    "pointwise_transposes depthwise depthwise_memory depthwise_channels_last "
    "depthwise_channels_last_memory flash_attention efficient_attention"
)


def traced(data, name):
    path = data / f"{name}.pickle"
    if not path.exists():
        subprocess.run([sys.executable, "-m", f"{__package__}.traced", data, name], check=True)
    return pickle.loads(path.read_bytes())


def plan(data):
    """Each is a target, a kind of work, its constants, and its samples by source.

    A target comes after the one that it takes its other constants from.
    """
    operators = {"TraceLens": [each for each in traced(data, "tracelens").values() if each.events]}
    yield (
        ALL,
        "operators of models",
        " ".join(f"{each}_per_ns" for each in FAMILIES.split()),
        operators,
    )
    yield "rtx4090", "models", VISION, {"timm": traced(data, "timm-4090").values()}
    names = "dense clock product_half convolution transposes depthwise"
    yield "rtx5090", "models", names, {"timm": traced(data, "timm-5090").values()}
    for target in tables.SYSTEMS:
        yield from data_center_plan(data, target)
        if target == "h100":
            names = "kernel_us dense cache_gain flash_attention"
            yield target, "operators of models", names, operators
    for target in ("t4", "l4"):
        samples = {"NeuSight": tables.float32_products(data, target)}
        yield target, "float32 products", "product_float32 product_memory", samples
        samples = {"NeuSight": tables.float32_streams(data, target)}
        yield target, "elementwise and norms", "dense clock", samples


def data_center_plan(data, target):
    samples = {"aiconfigurator": tables.served_products(data, target)}
    if target in ("a100", "h100"):
        samples["vidur"] = tables.layer_products(data, target)
    yield target, "products", PRODUCTS, samples
    if target != "a100":
        samples = {"aiconfigurator": tables.served_products(data, target, "fp8")}
        yield target, "float8 products", "product_byte", samples
    kernel = "flash" if target in ("a100", "l40s") else "cudnn"
    names = f"attention_us attention_ramp {kernel}_attention"
    if target != "b200":  # its table has times that the hardware's peak rules out
        yield target, "attention", names, {"aiconfigurator": tables.attention(data, target)}
    samples = {"aiconfigurator": tables.collectives(data, target)}
    yield (
        target,
        "collectives",
        "collective_us link_step_us link link_allreduce link_ramp_us",
        samples,
    )
    if target == "h100":
        samples = {"vidur": tables.sends_between_nodes(data, target)}
        yield target, "sends between nodes", "network", samples
        samples = {"NeuSight": tables.float32_products(data, target)}
        yield target, "float32 products", "product_float32", samples


def layout_verdicts(data, model):
    """Each model that was kept out changes its layout, in both directions."""
    sides = collections.defaultdict(list)
    for (name, size, _, images), sample in traced(data, "timm-4090").items():
        if sample.is_kept_out:
            sides[name, size].append((sample.real_us / images, sample.predicted_us(model) / images))
    pairs = [own for own in sides.values() if len(own) == 2]
    changes = [(new[0] / old[0], new[1] / old[1]) for own in pairs for old, new in (own, own[::-1])]
    slower = [predicted > 1.05 for real, predicted in changes if real >= 1.15]
    harmless = [predicted > 1.05 for real, predicted in changes if real <= 1.03]
    yield f"layouts that are 15% slower or more, and fail: {sum(slower)} of {len(slower)}"
    yield f"layouts within 3% or faster, and fail: {sum(harmless)} of {len(harmless)}"


def whole_traces(data, model):
    """Two thirds of their operators were fitted."""
    totals = collections.defaultdict(lambda: [0, 0])
    for (file, _, count), sample in traced(data, "tracelens").items():
        totals[file][0] += count * sample.predicted_us(model)
        totals[file][1] += count * sample.real_us
    for file, (predicted, real) in totals.items():
        yield f"the kernels of {file.partition('__')[0]}: {predicted / real - 1:+.1%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--write", action="store_true", help=f"replace {FITTED.name}")
    options = parser.parse_args()
    known = collections.defaultdict(dict)
    fits = []

    def model_of(target):
        name = "h100" if target == ALL else target  # on which those for all are measured
        return Model(TARGETS[name], Constants(**known_of(name, known)))

    for target, work, names, by_source in plan(options.data):
        by_source = {source: list(own) for source, own in by_source.items()}
        used = [each for own in by_source.values() for each in own if not each.is_kept_out]
        constants = fitted(model_of(target), names.split(), used)
        known[target] |= constants
        sources = [SOURCES[source] for source in by_source]
        fits.append({"target": target, "work": work, "sources": sources, "constants": constants})
        for source, own in by_source.items():
            kept_out = [each for each in own if each.is_kept_out]
            print(f"{target}, {work}, {source}: {score(kept_out, model_of(target))}", flush=True)
    print(*layout_verdicts(options.data, model_of("rtx4090")), sep="\n")
    print(*whole_traces(options.data, model_of("h100")), sep="\n")
    if options.write:
        FITTED.write_text(json.dumps(fits, indent=1) + "\n")


main()
