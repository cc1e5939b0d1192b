"""Giving torch's dispatcher a kernel for each operator that has one of its own on a GPU."""

import functools
import re
import warnings
from collections.abc import Callable
from typing import Any

import torch

from ..compat.torch_internals import never_compile
from ..compat.torch_operators import OperatorCall, tensors_among
from ..errors import CannotRun
from ..records.kernels import blamed_by
from .execution import VirtualKernel, kernel_of
from .extensions import NativeCode
from .imports import when_imported
from .listening import report_inner_call
from .operator_table import with_own_kernels
from .special import KERNELS, OF_EXTENSIONS

# These choose a library inside, past the dispatcher.
_ALSO_KERNELS = {"convolution", "_convolution", "convolution_backward"}
_NATIVE = "virtual GPU"  # where `device.cpp` says that its kernels come from
_NO_LIBRARY = re.compile(r"driver|native|librar|binar|not (compiled|built)|no CUDA", re.IGNORECASE)
_set_compiler = torch._C._dynamo.eval_frame.set_eval_frame
_KEYS = torch._C.DispatchKey
_ABOVE_KERNELS = torch._C.DispatchKeySet(_KEYS.Python)
for _key in (_KEYS.PythonTLSSnapshot, _KEYS.AutocastCPU, _KEYS.AutocastCUDA, _KEYS.Functionalize):
    _ABOVE_KERNELS = _ABOVE_KERNELS.add(_key)

_libraries: dict[tuple[str, str], Any] = {}  # a kernel lasts as long as its library
_seen: set[str] = set()


def register_all() -> None:
    for name in with_own_kernels() | _ALSO_KERNELS | KERNELS.keys():
        full_name = f"aten::{name}"
        is_known = torch._C._dispatch_has_kernel(full_name)  # some are only in newer releases
        if is_known and _NATIVE not in _description(full_name):
            register(full_name, KERNELS.get(name) or _generic(full_name))
    _library("_", "CUDA").fallback(_entered(_fall_back), "CUDA")
    when_imported("torch._dynamo", lambda _: never_compile(_entered(_fall_back)))


def replace_native_kernels() -> None:
    """An extension's own CUDA kernels would call the driver. Their fakes stand in."""
    for name in torch._C._dispatch_get_registrations_for_dispatch_key("CUDA"):
        if name not in _seen:
            _seen.add(name)
            is_in_python = f"{name.replace('::', '/')}/CUDA" in torch.library._impls
            if not (is_in_python or _NATIVE in _description(name)):
                register(name, OF_EXTENSIONS.get(name) or _generic(name))


def guard_new_kernels() -> None:
    """From now on, each kernel that is registered for CUDA is taken over at once."""
    library_type: Any = torch.library.Library
    implement = library_type.impl
    load: Any = torch.ops.load_library

    @functools.wraps(implement)
    def impl(library: Any, op_name: Any, fn: Any, dispatch_key: str = "", **options: Any) -> None:
        key = dispatch_key or library.dispatch_key
        is_ours = any(library is each for each in _libraries.values())
        is_custom = library.ns != "aten" and isinstance(op_name, str) and not is_ours
        if is_custom and key in ("CUDA", "CompositeExplicitAutograd"):
            name = op_name if "::" in op_name else f"{library.ns}::{op_name}"
            fn = _or_its_fake(fn, name, has_keyset=options.get("with_keyset", False))
        implement(library, op_name, fn, dispatch_key, **options)

    def load_library(path: str) -> None:
        load(path)
        replace_native_kernels()

    library_type.impl = impl
    vars(torch.ops)["load_library"] = load_library


def _or_its_fake(kernel: Callable[..., Any], name: str, has_keyset: bool) -> Callable[..., Any]:
    """A kernel in Python runs, so that its operators count, until it needs its native library."""
    fake = _entered(_generic(name))

    def run(*args: Any, **kwargs: Any) -> Any:
        try:
            return kernel(*args, **kwargs)
        except (RuntimeError, OSError, ImportError) as error:
            given = args[1:] if has_keyset else args
            is_on_a_gpu = any(each.is_cuda for each in tensors_among([given, [*kwargs.values()]]))
            if not (is_on_a_gpu and _lacks_its_library(error)):
                raise
        result = fake(*given, **kwargs)
        report_inner_call(OperatorCall.of(_overload_of(name), given, kwargs, result))
        return result

    return run


def _lacks_its_library(error: Exception) -> bool:
    """By a call of native code, or by the words that libraries use if theirs won't load."""
    if isinstance(error, CannotRun | torch.OutOfMemoryError) or blamed_by(error):
        return isinstance(error, NativeCode)
    return not isinstance(error, RuntimeError) or bool(_NO_LIBRARY.search(str(error)))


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


def _generic(name: str) -> Callable[..., Any]:
    """Most of the thousand operators are never called, so each is looked up when it is."""

    return lambda *args, **kwargs: _kernel_named(name)(*args, **kwargs)


@functools.cache
def _kernel_named(name: str) -> VirtualKernel:
    return kernel_of(_overload_of(name))


def _overload_of(name: str) -> Any:
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")


def _fall_back(overload: Any, *args: Any, **kwargs: Any) -> Any:
    """For an extension that was built without its CUDA kernels."""
    if overload.namespace == "aten":
        raise NotImplementedError(
            f"Could not run '{overload.name()}' with arguments from the 'CUDA' backend"
        )
    return (OF_EXTENSIONS.get(overload.name()) or kernel_of(overload))(*args, **kwargs)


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
