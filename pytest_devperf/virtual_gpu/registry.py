"""Giving torch's dispatcher a kernel for each operator that has one of its own on a GPU."""

import functools
import re
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torchgen

from ..compat.torch_internals import never_compile
from .execution import VirtualKernel
from .imports import when_imported
from .special import KERNELS

_TABLE = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
# These choose a library inside, past the dispatcher.
_ALSO_KERNELS = {"convolution", "_convolution", "convolution_backward"}
_NATIVE = "virtual GPU"  # where `device.cpp` says that its kernels come from
_set_compiler = torch._C._dynamo.eval_frame.set_eval_frame
_KEYS = torch._C.DispatchKey
_ABOVE_KERNELS = torch._C.DispatchKeySet(_KEYS.Python)
for _key in (_KEYS.PythonTLSSnapshot, _KEYS.AutocastCPU, _KEYS.AutocastCUDA, _KEYS.Functionalize):
    _ABOVE_KERNELS = _ABOVE_KERNELS.add(_key)

_libraries: dict[tuple[str, str], Any] = {}  # a kernel lasts as long as its library
_seen: set[str] = set()


def register_all() -> None:
    for name in _own_kernels() | _ALSO_KERNELS | KERNELS.keys():
        full_name = f"aten::{name}"
        if _NATIVE not in _description(full_name):
            register(full_name, KERNELS.get(name) or _generic(full_name))
    _library("_", "CUDA").fallback(_entered(_fall_back), "CUDA")
    when_imported("torch._dynamo", lambda _: never_compile(_entered(_fall_back)))


def replace_native_kernels() -> None:
    """An extension's own CUDA kernels would call the driver. Their meta kernels stand in."""
    for name in torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"):
        if name not in _seen:
            _seen.add(name)
            is_in_python = f"{name.replace('::', '/')}/CUDA" in torch.library._impls
            if not (is_in_python or _NATIVE in _description(name)):
                register(name, _generic(name))


def register(name: str, kernel: Callable[..., Any], key: str = "CUDA") -> None:
    _seen.add(name)
    namespace, _, own_name = name.partition("::")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a CUDA build warns that its kernels are replaced
        _library(namespace, key).impl(own_name, _entered(kernel), key)


def _library(namespace: str, key: str) -> Any:
    if (namespace, key) not in _libraries:
        _libraries[namespace, key] = torch.library.Library(namespace, "IMPL")
    return _libraries[namespace, key]


def _description(name: str) -> str:
    return str(torch._C._dispatch_dump(name))


def _own_kernels() -> set[str]:
    """From the table that torch was built from. A CPU build would decompose many of them."""
    entries = {}
    for entry in _TABLE.read_text(encoding="utf-8").split("\n- func: ")[1:]:
        entries[entry.partition("(")[0]] = entry
    own = re.compile(r"^    (\w+, )*CUDA(, \w+)*:|^  ufunc_inner_loop", re.MULTILINE)
    names = {name for name, entry in entries.items() if own.search(entry)}
    for name, entry in entries.items():
        delegate = re.search(r"^  structured_delegate: (\S+)", entry, re.MULTILINE)
        if delegate and delegate[1] in names:
            names.add(name)
    return names


def _generic(name: str) -> Callable[..., Any]:
    """Most of the thousand operators are never called, so each is looked up when it is."""

    @functools.cache
    def operator() -> VirtualKernel:
        namespace, _, rest = name.partition("::")
        packet, _, overload = rest.partition(".")
        return VirtualKernel(
            getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")
        )

    return lambda *args, **kwargs: operator()(*args, **kwargs)


_operator_of = functools.cache(VirtualKernel)


def _fall_back(overload: Any, *args: Any, **kwargs: Any) -> Any:
    """For an extension that was built without its CUDA kernels."""
    return _operator_of(overload)(*args, **kwargs)


def _entered(kernel: Callable[..., Any]) -> Callable[..., Any]:
    """Like native code, it is hidden from the compiler, autograd and every mode."""

    def enter(*args: Any, **kwargs: Any) -> Any:
        compiler = _set_compiler(None)
        try:
            with (
                torch._C._ExcludeDispatchKeyGuard(_ABOVE_KERNELS),
                torch._C._AutoDispatchBelowADInplaceOrView(),
                torch._C.DisableTorchFunction(),
            ):
                return kernel(*args, **kwargs)
        finally:
            _set_compiler(compiler)

    return enter
