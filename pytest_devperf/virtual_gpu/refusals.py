"""Raising what a GPU would raise: for tensors on two devices, a dtype, or an older architecture.

The rules come from torch's table of operators, and from the checks in the CPU's own kernels.
"""

import functools
import re
from typing import Any

import torch
from torch import Tensor

from ..compat.torch_operators import schema_of
from . import host
from .model import target
from .operator_table import checks_devices
from .shapes import mapped
from .values import HOST

# These take indices, lengths or settings from the host.
_MIXING_DEVICES = re.compile(r"_?index(_put\w*)?$|_unsafe_index|_foreach_|_fused_|.*ctc_loss")
# A backward kernel gets what the forward one has made, and only a GPU has scales for blocks.
_UNLIKE_ON_A_CPU = re.compile(r"backward|_scaled_(grouped_)?mm")
_ABOUT_TYPES = re.compile(
    r"not implemented for|\btypes?\b|dtype|overflow|floating|complex|bool|integ|Long tensor",
    re.IGNORECASE,
)
# These are about a setting or a layout, which a miniature keeps.
_ABOUT_SETTINGS = re.compile(
    r"_ expects .* but found|greater than zero|negative \w+ is not|must be \d dimension"
    r"|written-to|n_sample <= 0"
)
# The CPU lacks many kernels for these that CUDA has. Of elementwise ones, it has all for halves.
_NARROW = re.compile(r"Half|BFloat16|Float[48]|float[48]|bfloat16|float16|UInt(16|32|64)")
_HALVES = re.compile(r"not implemented for '(Half|BFloat16)'")
_ONLY_THE_CPU = re.compile(r"Could not run|\bCPU\b|\bcpu\b|MKL|[Mm]kldnn|oneDNN")
# The dtypes that CUDA's kernels take, where the CPU's take more or have no say.
_TAKEN = {
    # cuBLAS has no integers, and cuSOLVER no halves.
    r"(add)?(b?mm|mv)_?$|baddbmm|v?dot$|_?convolution$|_trilinear": "byte half float complex",
    r"_?linalg_(?!vector_norm|cross|matrix_exp)|.*(cholesky|triangular_solve)": "float complex",
    r"geqrf|ormqr|_[cp]dist_forward|lu_unpack|polar": "float complex",
    r"angle|igamma": "bool whole float complex",
    r".*_pool[23]d|native_dropout|_(scaled_dot_product_)?efficient_attention": "half float",
    r"_(scaled_dot_product_)?(flash|cudnn)_attention": "half",
    r"_scaled_(grouped_)?mm": "byte",
    r"sort|scatter_reduce": "bool whole byte half float",
    r"topk": "whole half float",
    r"histc": "whole float",
}
_LEAST_CAPABILITY = {
    "_scaled_mm": (8, 9),
    "_scaled_mm_v2": (8, 9),
    "_scaled_grouped_mm": (9, 0),
    "_scaled_grouped_mm_v2": (9, 0),
    "_weight_int4pack_mm": (8, 0),
    "_convert_weight_to_int4pack": (8, 0),
    "_flash_attention_forward": (8, 0),
    "_scaled_dot_product_flash_attention": (8, 0),
    "_scaled_dot_product_cudnn_attention": (8, 0),
}
_BLOCK_SCALES_FROM = (10, 0)
_LONGEST_SIDE = 4  # of a miniature


class Refusals:
    """Those of one operator."""

    def __init__(self, overload: Any) -> None:
        self._overload = overload
        self._schema = schema_of(overload)
        is_torchs = self._schema.namespace == "aten"
        self._may_mix = not is_torchs or bool(_MIXING_DEVICES.match(self._schema.name))
        self._takes_host_numbers = not (is_torchs and checks_devices(overload.name()))
        self._has_checks = is_torchs and not _UNLIKE_ON_A_CPU.search(self._schema.name)
        is_special = self._schema.name.startswith("special_")
        self._is_elementwise = is_torchs and (is_special or torch.Tag.pointwise in overload.tags)
        self._accepted: set[Any] = set()

    def require_one_device(self, tensors: list[Tensor], numbers: list[Tensor]) -> None:
        """`numbers` are those that the code has given as plain numbers."""
        devices = {
            each.device
            for each in tensors
            if each.is_cuda or not self._may_be_on_the_host(each, numbers)
        }
        if len(devices) > 1 and not self._schema.name.startswith("_foreach_"):
            first, second, *_ = sorted(map(str, devices), reverse=True)
            raise RuntimeError(
                f"Expected all tensors to be on the same device, but {self._schema.full_name} "
                f"found at least two devices, {first} and {second}!"
            )

    def _may_be_on_the_host(self, tensor: Tensor, numbers: list[Tensor]) -> bool:
        if self._may_mix or not tensor.numel() or any(tensor is each for each in numbers):
            return True
        return self._takes_host_numbers and not tensor.dim()

    def require_support(self, tensors: list[Tensor]) -> None:
        """For what only CUDA refuses."""
        name = self._schema.name
        if self._schema.namespace != "aten" or not tensors:
            return
        least = _LEAST_CAPABILITY.get(name, (0, 0))
        if name.startswith("_scaled_") and "mm" in name and any(map(_is_of_blocks, tensors)):
            least = _BLOCK_SCALES_FROM
        if target().capability < least:
            needed = ".".join(map(str, least))
            model = target().model
            raise RuntimeError(
                f"torch.{name} needs compute capability {needed}, above the {model}'s"
            )
        dtype = tensors[0].dtype
        taken = next((kinds for names, kinds in _TAKEN.items() if re.match(names, name)), "")
        if taken and _kind_of(dtype) not in taken:
            raise NotImplementedError(f'"{name}_cuda" not implemented for {dtype}')

    def is_shared(self, error: Exception, has_real_values: bool) -> bool:
        """Whether CUDA's kernel would raise this error of the CPU's too."""
        message = str(error)
        if self._is_elementwise and _HALVES.search(message):
            return True
        lacks_a_kernel = "not implemented for" in message and _NARROW.search(message)
        if lacks_a_kernel or _ONLY_THE_CPU.search(message) or not self._has_checks:
            return False
        is_about_values = not (_ABOUT_TYPES.search(message) or _ABOUT_SETTINGS.search(message))
        return has_real_values or not is_about_values

    def require_arguments(self, args: Any, kwargs: Any) -> None:
        """The CPU's kernel checks a miniature of the call, since it can't run on large tensors."""
        if not self._has_checks:
            return
        key = _key([args, list(kwargs.items())])
        if key in self._accepted:
            return
        small_args = mapped(_miniature, args)
        small_kwargs = {name: mapped(_miniature, value) for name, value in kwargs.items()}
        try:
            with host.seeded(0):
                host.run_with_the_hosts_generator(self._overload, small_args, small_kwargs)
        except (RuntimeError, IndexError, ValueError, TypeError) as error:
            if self.is_shared(error, has_real_values=False):
                raise
        self._accepted.add(key)


def _is_of_blocks(tensor: Tensor) -> bool:
    """Only the formats that have a scale for each block use these dtypes."""
    return str(tensor.dtype).startswith(("torch.float4", "torch.float8_e8m0"))


def _kind_of(dtype: torch.dtype) -> str:
    if dtype.is_floating_point:
        return {1: "byte", 2: "half"}.get(dtype.itemsize, "float")
    if dtype.is_complex:
        return "complex"
    return "bool" if dtype == torch.bool else "whole"


def _key(value: Any) -> Any:
    """What its miniature depends on. Of a float, only its sign and an overflow could matter."""
    if isinstance(value, Tensor):
        return value.dtype, tuple(map(bool, value.stride()))
    if isinstance(value, list | tuple):
        return tuple(map(_key, value))
    if type(value) is float:
        return value if abs(value) > torch.finfo(torch.float16).max else value > 0
    return None if isinstance(value, torch.Generator) else _miniature(value)


def _miniature(value: Any) -> Any:
    """Sizes that were equal stay so."""
    if isinstance(value, Tensor):
        shape = [min(side, _LONGEST_SIDE) for side in value.shape]
        held = [
            side if step else min(side, 1) for side, step in zip(shape, value.stride(), strict=True)
        ]
        return _filled(tuple(held), value.dtype).clone().expand(shape)
    return min(value, _LONGEST_SIDE) if type(value) is int and value > 2 * _LONGEST_SIDE else value


@functools.lru_cache(maxsize=256)
def _filled(shape: tuple[int, ...], dtype: torch.dtype) -> Tensor:
    """With zeros, which are valid as indices and can be had in every dtype."""
    zeros = torch.zeros((*shape, dtype.itemsize), dtype=torch.uint8, device=HOST)
    return zeros.view(dtype).squeeze(-1)
