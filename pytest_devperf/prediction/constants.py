"""The model's constants for each GPU. `benchmarks/prediction` fits them, into `fitted.json`."""

import dataclasses
import functools
import json
import zlib
from dataclasses import dataclass
from pathlib import Path

from ..errors import unknown
from ..records.targets import TARGETS, Target

FITTED = Path(__file__).with_name("fitted.json")
ALL = "all"  # stands for every target, in that file
_VERSION = 1  # raise it when a formula changes, so that older predictions aren't compared


@dataclass(frozen=True)
class Constants:
    """A name with no unit is a share of the target's peak. A default is an estimate."""

    kernel_us: float = 2.0  # what the smallest kernel takes, with the gap to the next
    # Kernels that only move memory.
    dense: float = 0.88
    # The elements that a multiprocessor handles in a nanosecond, which may be the lower limit.
    strided_per_ns: float = 5.0  # it broadcasts or converts, and so loads one element at a time
    transposed_per_ns: float = 2.0
    reduction_per_ns: float = 9.0
    normalization_per_ns: float = 5.0
    softmax_per_ns: float = 3.5
    batch_norm_per_ns: float = 9.0
    batch_norm_channels_last_per_ns: float = 6.0
    pooling_per_ns: float = 2.5
    gather_per_ns: float = 2.5
    clock: float = 1.0  # by which those rates differ from an H100's
    sustained: float = 1.0  # what the power limit leaves of the FLOP rate in a long call
    cache_gain: float = 0.5  # what a tensor that fits in the cache saves of its time
    # Products.
    product_us: float = 3.0
    product_memory: float = 0.88
    product_half: float = 0.8
    product_byte: float = 0.7
    product_float32: float = 0.8
    small_tile: float = 20.0  # a tile's sides must be well above this to keep the cores fed
    prologue: float = 100.0  # starting and ending a tile costs as much as this much depth
    last_wave: float = 0.5  # what a last wave that isn't full costs of its idle part
    unaligned: float = 0.7  # of the aligned rate, for rows of an odd number of halves
    solver: float = 0.15
    # Convolutions.
    convolution: float = 0.9  # of the rate of a product with the same sizes
    convolution_memory: float = 0.8
    transposes: float = 0.8  # cuDNN's, to channels_last and back
    pointwise_transposes: float = 0.5  # how much of those a 1 × 1 convolution needs
    depthwise: float = 0.06
    depthwise_memory: float = 0.6
    depthwise_channels_last: float = 0.12
    depthwise_channels_last_memory: float = 0.7
    # Attention.
    attention_us: float = 5.0
    attention_ramp: float = 150.0  # starting a block of queries costs as much as so many keys
    flash_attention: float = 0.8
    cudnn_attention: float = 0.8
    efficient_attention: float = 0.6
    attention_backward: float = 0.8  # of the forward rate
    cudnn_with_mask: float = 0.75  # of its rate without one
    # Triton's kernels.
    triton_memory: float = 0.88
    triton_product: float = 0.9  # of the rate of cuBLAS
    triton_vector: float = 0.5
    processor_gbps: float = 75.0  # what one multiprocessor can take from the cache
    load_us: float = 0.5  # how long a program waits for a load
    program_us: float = 0.08  # how long a multiprocessor takes to start one
    # Links.
    collective_us: float = 6.0
    link_step_us: float = 0.8
    link: float = 0.75
    link_allreduce: float = 0.75  # a switch may add for it
    link_ramp_us: float = 10.0  # a collective must last far longer to get the whole rate
    contention: float = 0.15  # what a running collective takes of the multiprocessors
    network_step_us: float = 5.0
    network: float = 0.8
    pageable_to_device_gbps: float = 10.0
    pageable_to_host_gbps: float = 3.0  # each new page faults first


# A target takes what wasn't measured on it from the one that is most like it.
_RELATIVES = {
    **dict.fromkeys(("l40s", "rtx5090", "a100"), "rtx4090"),
    **dict.fromkeys(("t4", "a10", "l4"), "l40s"),  # the power limit holds all of these back
    "a100_40": "a100",
    "h100": "a100",
    **dict.fromkeys(("h200", "b200", "mi300x"), "h100"),
}
# No data set has these. They follow the figures in the FlashAttention-2 and -3 papers, and public
# reports on vocabularies that aren't padded. On Hopper and later, such kernels use older cores.
_ESTIMATES = {
    "a100": {"unaligned": 0.35, "efficient_attention": 0.38, "cudnn_attention": 0.68},
    "h100": {"unaligned": 0.15, "efficient_attention": 0.18, "flash_attention": 0.38},
    "b200": {"unaligned": 0.08, "efficient_attention": 0.09, "flash_attention": 0.18},
    "mi300x": {"unaligned": 0.5, "efficient_attention": 0.25, "flash_attention": 0.3},
}
# Published training steps take a seventh longer than their kernels do in short bursts.
_ESTIMATES["h100"]["sustained"] = 0.87
# Their boost clocks, over the H100's 1.98 GHz.
_CLOCKS = {"t4": 0.8, "a10": 0.86, "l4": 1.03, "l40s": 1.27, "a100": 0.71, "h100": 1.0}


class Model:
    """A target with its constants."""

    def __init__(self, target: Target, constants: Constants | None = None) -> None:
        self.target = target
        self.constants = constants or constants_of(target)
        self.bytes_per_us = target.bandwidth_gbps * 1e3

    def flops_per_us(self, dtype: str) -> float:
        rates = self.target.tflops
        return rates.get(dtype, rates["float32"]) * 1e6

    @property
    def version(self) -> str:
        """Two predictions can be compared only if this is the same."""
        figures = dataclasses.replace(self.target, source="", memory_bytes=1)
        return f"{zlib.crc32(repr((_VERSION, figures, self.constants)).encode()):08x}"


def constants_of(target: Target) -> Constants:
    names = [each.name for each in dataclasses.fields(Constants)]
    for name in target.constants.keys() - names:
        raise unknown("constant", name, names)
    return Constants(**known_of(_built_in(target), _fitted()) | target.constants)


def known_of(name: str, fitted: dict[str, dict[str, float]]) -> dict[str, float]:
    inherited = known_of(_RELATIVES[name], fitted) if name in _RELATIVES else fitted.get(ALL, {})
    clock = {"clock": _CLOCKS[name]} if name in _CLOCKS else {}
    return inherited | clock | _ESTIMATES.get(name, {}) | fitted.get(name, {})


def _built_in(target: Target) -> str:
    """The name of the one that is most like it."""

    def distance(other: Target) -> tuple[bool, bool, bool, float]:
        is_of_another_vendor = bool(other.amd_architecture) != bool(target.amd_architecture)
        gap = abs(other.bandwidth_gbps - target.bandwidth_gbps)
        is_other = other.capability != target.capability
        return other.model != target.model, is_of_another_vendor, is_other, gap

    return min(TARGETS.values(), key=distance).name


@functools.cache
def _fitted() -> dict[str, dict[str, float]]:
    merged: dict[str, dict[str, float]] = {}
    for fit in json.loads(FITTED.read_text(encoding="utf-8")):
        merged.setdefault(fit["target"], {}).update(fit["constants"])
    return merged
