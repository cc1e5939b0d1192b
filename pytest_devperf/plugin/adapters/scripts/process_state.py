"""Giving a script what `python script.py` would, for as long as it runs."""

import contextlib
import importlib.util
import io
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import NoReturn
from unittest import mock

import torch

from ....compat import triton_internals
from ....errors import Unsupported
from ....names import file_of

_NEVER_SHADOWED = {*sys.stdlib_module_names, "torch", "triton", "numpy", "pytest"}


class _NoGpuDriver:
    """Answers the question with which most scripts begin."""

    def __init__(self, device: torch.device) -> None:
        self.get_active_torch_device = lambda: device

    def __getattr__(self, name: str) -> NoReturn:
        raise Unsupported(f"it needs Triton's driver ({name}), and so a GPU")


@contextlib.contextmanager
def as_main(script: Path, arguments: Sequence[str], device: torch.device) -> Iterator[None]:
    folder = script.parent
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(sys, "argv", [str(script), *arguments]))
        stack.enter_context(mock.patch.object(sys, "path", [str(folder), *sys.path]))
        stack.enter_context(mock.patch.dict(os.environ, MPLBACKEND="agg"))
        stack.callback(os.chdir, Path.cwd())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        stack.enter_context(torch.set_grad_enabled(torch.is_grad_enabled()))
        stack.enter_context(mock.patch.object(sys, "stdin", io.StringIO()))  # no one would answer
        if device.type == "cpu" and "triton" in sys.modules:
            stack.enter_context(triton_internals.with_driver(_NoGpuDriver(device)))
        if b"savefig" in script.read_bytes() and importlib.util.find_spec("matplotlib"):
            stack.enter_context(mock.patch("matplotlib.figure.Figure.savefig"))
        stack.callback(sys.modules.update, _take_namesakes(folder))
        yield


def _take_namesakes(folder: Path) -> dict[str, ModuleType]:
    """Unload the modules that would hide those beside the script, such as another's `utils`."""
    names = {file.stem for file in folder.glob("*.py")} & sys.modules.keys() - _NEVER_SHADOWED
    others = [name for name in names if Path(file_of(sys.modules[name])).parent != folder]
    return {name: sys.modules.pop(name) for name in others}
