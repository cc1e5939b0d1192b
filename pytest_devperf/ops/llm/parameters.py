"""The values that the LLM operators' parameters take, and how they name a case."""

from collections.abc import Mapping
from typing import Any

from ...errors import InputError, blaming, unknown
from ...records.dtypes import dtype_name
from ...units import parse_dimension, shortened

# These stand in place of a default.
REQUIRED = object()
LIKE_DTYPE = object()
PER_SEQUENCE = "q_lens", "cache_lens"

_CHOICES = {
    "attn_mode": ("prefill", "decode"),
    "store_mode": ("both", "k", "v"),
    "compute_mode": ("pre-softmax", "post-softmax"),
}
_MAY_BE_ZERO = "cache_len", "cache_lens", "block_size", "ep_rank", "sp_rank", "rope_offset"
_MOST_SEQUENCES = 1 << 16
_LARGEST = 1 << 31
_LONGEST_LIST = 40  # characters in a name


def parsed(name: str, value: Any) -> Any:
    if name.endswith("dtype"):
        return dtype_name(value)
    if name in _CHOICES:
        choice = str(value).strip().lower()
        if choice not in _CHOICES[name]:
            raise unknown("mode", value, _CHOICES[name])
        return choice
    if name == "res_scale":
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise InputError(f"expected a number, got {value!r:.60}")
        return float(value)
    if name in PER_SEQUENCE:
        if not (isinstance(value, list | tuple) and value):
            raise InputError(f"expected a list with a length for each sequence, got {value!r:.60}")
        return tuple(_size(name, each) for each in value)
    return _size(name, value)


def _size(name: str, value: Any) -> int:
    if name in _MAY_BE_ZERO and value == 0:
        return 0
    with blaming("", "Zero is allowed too" if name in _MAY_BE_ZERO else ""):
        size = parse_dimension(value)
    most = _MOST_SEQUENCES if name in ("batch_size", "num_experts") else _LARGEST
    if size > most:
        raise InputError(f"expected at most {most:,}, got {size:,}")
    return size


def label(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> str:
    """Such as `decode-q_head_num8-cache_int8`, in characters that `-k` accepts."""
    shown = (name for name in values if name == "attn_mode" or values[name] != defaults[name])
    return "-".join(_part(name, values[name]) for name in shown)


def _part(name: str, value: Any) -> str:
    if name in ("attn_mode", "compute_mode"):
        return str(value)
    if isinstance(value, str):
        return f"{name.rpartition('_')[0]}_{value}"
    if isinstance(value, tuple):
        value = shortened("x".join(map(str, value)), _LONGEST_LIST).replace(" #", "")
    return f"{name}{value}"
