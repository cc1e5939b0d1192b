"""The dtypes that catalogue operators take, by name."""

from ..errors import unknown

ITEM_SIZES = {
    "float64": 8,
    "float32": 4,
    "tfloat32": 4,  # float32 tensors, with TF32 allowed in matmuls
    "bfloat16": 2,
    "float16": 2,
    "int64": 8,
    "int32": 4,
    "int16": 2,
    "int8": 1,
    "uint8": 1,
}
FLOATS = ("float32", "bfloat16", "float16", "float64", "tfloat32")
NUMBERS = tuple(ITEM_SIZES)

_ALIASES = {
    "double": "float64",
    "fp64": "float64",
    "float": "float32",
    "fp32": "float32",
    "tf32": "tfloat32",
    "bf16": "bfloat16",
    "half": "float16",
    "fp16": "float16",
    "long": "int64",
    "int": "int32",
    "short": "int16",
}


def respelt(dtype: object) -> str:
    """torch's own spelling, also of a dtype that the catalogue lacks."""
    name = str(dtype).strip().lower().removeprefix("torch.")
    return _ALIASES.get(name, name)


def dtype_name(dtype: object) -> str:
    """The canonical name of a `torch.dtype`, or of any usual spelling of one."""
    if (name := respelt(dtype)) not in ITEM_SIZES:
        raise unknown("dtype", str(dtype), ITEM_SIZES)
    return name
