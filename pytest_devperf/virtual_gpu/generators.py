"""`torch.Generator("cuda")`, which a CPU build of torch 2.6 refuses before it asks the device."""

from typing import Any

import torch

from . import native

_Native: Any = torch._C.Generator


class _LikeTheNativeType(type(_Native)):  # type: ignore[misc]
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, _Native)


class Generator(_Native, metaclass=_LikeTheNativeType):  # type: ignore[misc]
    def __new__(cls, device: Any = "cpu") -> Any:
        if torch.device(device).type != "cuda":
            return _Native(device)
        generator = _Native("cpu")
        native.call("move_generator", generator._cdata)
        return generator


def adapt_generators() -> None:
    try:
        _Native("cuda")
    except RuntimeError:
        vars(torch)["Generator"] = Generator
