"""A kernel's time: a fixed part, and a roofline with the efficiencies of its family."""

import functools
import math
import re
from typing import NamedTuple

from ..records.dtypes import ITEM_SIZES
from ..records.trace import Attention, Convolution, Launch, Product, TritonWork
from .constants import Model
from .roofline import KernelTime, filled_share, product_rate, tile_efficiency
from .triton_kernels import triton_time

_TILES = (256, 128), (128, 128), (128, 64), (64, 64), (64, 32), (32, 16)
_LEAST_SPLIT = 256  # cuBLAS splits the depth among idle multiprocessors, down to this
_ALIGNED = 16  # bytes
_CHANNEL_STEP = 8  # tensor cores take channels in eights
_QUERY_BLOCK = 128
_BYTES_PER_COMPARISON = 6  # a radix sort's passes move about so much
# torch's norms read their inputs again for each statistic, which multiplies their bytes by this.
_NORM_PASSES = 1.5
_NORM_BACKWARD_PASSES = 2
_WITHOUT_TENSOR_CORES = "float32", "float64"

# The first pattern that fits an operator's name gives its family.
_FAMILIES = {
    "batch_norm": r"batch_norm",
    "normalization": r"(layer|group|rms)_norm",
    "softmax": r"softmax",
    "pooling": r"pool|upsample|grid_sampler|im2col|col2im|_pad\dd|roll|flip|_fft",
    "gather": r"index|gather|scatter|embedding|take|nll_loss|::cat$",
    "reduction": r"::(sum|mean|a?max|a?min|arg\w+|var\w*|std\w*|all|any|prod|cum\w+)$|_norm$",
}


class _Tiling(NamedTuple):
    flops: float  # what the whole GPU could have done meanwhile
    filled: float


def kernel_time(launch: Launch, model: Model) -> KernelTime:
    form = launch.form
    if isinstance(form, TritonWork):
        return triton_time(form, model)
    if isinstance(form, Product):
        return _product_time(form, launch, model)
    if isinstance(form, Convolution):
        return _convolution_time(form, launch, model)
    if isinstance(form, Attention):
        return _attention_time(form, launch, model)
    return _streaming_time(launch, model)


@functools.cache
def _family_of(operator: str) -> str:
    return next((name for name, pattern in _FAMILIES.items() if re.search(pattern, operator)), "")


def _streaming_time(launch: Launch, model: Model) -> KernelTime:
    constants = model.constants
    family = _family_of(launch.operator) or launch.access
    size = launch.bytes + launch.comparisons * _BYTES_PER_COMPARISON
    if family == "batch_norm" and launch.operands[0].stride[1] == 1:
        family = "batch_norm_channels_last"
    if family.startswith("batch_norm") and True in launch.options:
        size = size * 3 // 2  # in training it reads its input twice
    memory = _streaming_us(size, _item_bytes(launch), family, model)
    if family == "normalization":
        passes = _NORM_BACKWARD_PASSES if "backward" in launch.operator else _NORM_PASSES
        memory = max(memory, _memory_us(size * passes, constants.dense, model))
    rate = product_rate(launch.dtype, model) * (constants.solver if launch.is_uncertain else 1)
    cliff = "it reads and writes in different orders" if family == "transposed" else ""
    return KernelTime.of(constants.kernel_us, memory, launch.flops / rate, cliff)


def _item_bytes(launch: Launch) -> int:
    """Of its first floats."""
    sizes = (ITEM_SIZES.get(each.dtype, 1) for each in launch.operands if "float" in each.dtype)
    return next(sizes, 4)


def _streaming_us(size: float, item_bytes: int, family: str, model: Model) -> float:
    """With much bandwidth, the instructions for each element take longer than its bytes."""
    constants = model.constants
    moving = _memory_us(size, constants.dense, model)
    if family == "dense":
        return moving
    rate = getattr(constants, f"{family}_per_ns") * constants.clock * model.target.multiprocessors
    return max(moving, size / item_bytes / float(rate * 1e3))


def _memory_us(size: float, efficiency: float, model: Model) -> float:
    """What the kernel before has written is still in the cache, as far as it fits."""
    cached = math.exp(-size / model.target.cache_bytes)
    return size / (model.bytes_per_us * efficiency) * (1 - model.constants.cache_gain * cached)


def _product_time(form: Product, launch: Launch, model: Model) -> KernelTime:
    constants = model.constants
    tiling = _best_tiling(form, model)
    rate = product_rate(launch.dtype, model)
    cliff = f"its tiles fill {tiling.filled:.0%} of the GPU" if tiling.filled < 0.5 else ""
    if form.alignment < _ALIGNED and launch.dtype not in _WITHOUT_TENSOR_CORES:
        rate *= constants.unaligned ** min(math.log2(_ALIGNED / form.alignment) / 3, 1) ** 0.5
        cliff = f"its rows aren't a multiple of {_ALIGNED} bytes, as the fastest kernels need"
    memory = launch.bytes / (model.bytes_per_us * constants.product_memory)
    compute = tiling.flops / rate
    return KernelTime.of(constants.product_us, memory, compute, cliff if compute > memory else "")


def _best_tiling(form: Product, model: Model) -> _Tiling:
    """The library picks the tile that is done first."""
    longer = max(form.rows, form.columns)
    shorter = min(form.rows, form.columns)
    tilings = []
    for height, width in _TILES:
        tiles = form.batch * math.ceil(longer / height) * math.ceil(shorter / width)
        splits = min(model.target.multiprocessors // max(tiles, 1), form.depth // _LEAST_SPLIT)
        splits = max(splits, 1)
        depth = form.depth + splits * model.constants.prologue
        filled = filled_share(tiles * splits, model)
        efficiency = filled * tile_efficiency(height, width, model)
        tilings.append(_Tiling(2 * tiles * height * width * depth / efficiency, filled))
    return min(tilings)


def _convolution_time(form: Convolution, launch: Launch, model: Model) -> KernelTime:
    """cuDNN makes a product of it, in channels_last if that is for tensor cores."""
    constants = model.constants
    bias = 0.0
    if form.bias_bytes:  # torch adds it in a kernel of its own
        bias = constants.kernel_us + _streaming_us(
            form.bias_bytes, _item_bytes(launch), "strided", model
        )
    if form.inputs == 1 and form.groups > 1:
        name = "depthwise_channels_last" if form.is_channels_last else "depthwise"
        memory = _memory_us(launch.bytes, getattr(constants, f"{name}_memory"), model)
        compute = launch.flops / (model.flops_per_us("float32") * getattr(constants, name))
        return KernelTime.of(constants.product_us + bias, memory, compute)
    has_tensor_cores = launch.dtype not in _WITHOUT_TENSOR_CORES
    inputs = math.ceil(form.inputs / _CHANNEL_STEP) * _CHANNEL_STEP
    depth = (inputs if has_tensor_cores else form.inputs) * form.taps
    tiling = _best_tiling(Product(form.groups, form.pixels, form.outputs, depth), model)
    rate = product_rate(launch.dtype, model) * constants.convolution
    memory = _memory_us(launch.bytes, constants.convolution_memory, model)
    fixed = form.passes * constants.product_us + bias
    cliff = ""
    if has_tensor_cores and not form.is_channels_last:
        share = constants.pointwise_transposes if form.taps == 1 else 1
        moving = _memory_us(2 * launch.bytes, constants.transposes, model)
        fixed += share * (3 * constants.kernel_us + moving)
        cliff = "its tensors aren't channels_last, so cuDNN transposes them"
    return KernelTime.of(fixed, memory, form.passes * tiling.flops / rate, cliff)


def _attention_time(form: Attention, launch: Launch, model: Model) -> KernelTime:
    constants = model.constants
    rate = model.flops_per_us(launch.dtype) * getattr(constants, f"{form.kernel}_attention")
    if "float32" in launch.dtype:  # it takes three products in tfloat32 for each
        rate = model.flops_per_us("float32") * constants.efficient_attention**0.5
    if form.is_backward:
        rate *= constants.attention_backward
    cliff = "it takes the memory-efficient kernel" if form.kernel == "efficient" else ""
    if form.has_mask and form.kernel == "cudnn":
        rate *= constants.cudnn_with_mask
        cliff = "its mask is a tensor, which the kernel must load for each score"
    blocks = math.ceil(form.queries / _QUERY_BLOCK)
    padding = blocks * _QUERY_BLOCK / max(form.queries, 1)
    filled = filled_share(blocks * form.heads, model)
    if blocks == 1 and form.kernel != "efficient":  # for few queries it splits the keys instead
        padding = min(padding, 16)
        filled = max(filled, min(form.keys / _LEAST_SPLIT * filled, 1))
    ramp = launch.flops * constants.attention_ramp / max(form.keys, 1)
    flops = launch.flops - launch.skipped_flops + ramp
    memory = launch.bytes / (model.bytes_per_us * constants.product_memory)
    return KernelTime.of(constants.attention_us, memory, flops * padding / (rate * filled), cliff)
