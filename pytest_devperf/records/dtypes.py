"""The dtypes that catalogue operators take, by name."""

from ..errors import unknown

# tfloat32 means float32 tensors, with TF32 allowed in matmuls.
_FLOAT_SIZES = {"float64": 8, "float32": 4, "tfloat32": 4, "bfloat16": 2, "float16": 2}
ITEM_SIZES = _FLOAT_SIZES | {"int64": 8, "int32": 4, "int16": 2, "int8": 1, "uint8": 1}
FLOATS = ("float32", "bfloat16", "float16", "float64", "tfloat32")
NUMBERS = tuple(ITEM_SIZES)
FLOAT8 = "float8_e4m3fn"
PACKED_BITS = {"int4": 4, "mxfloat4": 4, "mxfloat8": 8}  # each vendor lays these out its own way
ITEM_SIZES |= {FLOAT8: 1}

_C_NAMES = {"double": "float64", "float": "float32", "half": "float16"}
_C_NAMES |= {"long": "int64", "int": "int32", "short": "int16"}
_ALIASES = _C_NAMES | {f"fp{bits}": f"float{bits}" for bits in (16, 32, 64)}
_ALIASES |= {"tf32": "tfloat32", "bf16": "bfloat16", "float8": FLOAT8}


def respelt(dtype: object) -> str:
    """The dtype as torch spells it. It need not be one that the catalogue has."""
    name = str(dtype).strip().lower().removeprefix("torch.")
    return _ALIASES.get(name, name)


def dtype_name(dtype: object) -> str:
    """The canonical name of a `torch.dtype`, or of any usual spelling of one."""
    name = respelt(dtype)
    known = {*ITEM_SIZES, *PACKED_BITS}
    if name not in known:
        raise unknown("dtype", str(dtype), known)
    return name


def size_of(dtype: str, elements: int) -> int:
    return elements * (PACKED_BITS.get(dtype) or 8 * ITEM_SIZES[dtype]) // 8
