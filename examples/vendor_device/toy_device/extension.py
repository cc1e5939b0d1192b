"""A PrivateUse1 device whose memory is the host's, and whose kernels are the CPU's.

It needs torch 2.10 or later, which lets such a backend be written in Python.
"""

import ctypes
import functools
import warnings

import torch
from torch.utils._pytree import tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from . import runtime

_setup_privateuseone_for_python_backend("toy", runtime)

_CPU = torch.device("cpu")
_CPU_KERNELS = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
_DLPACK_EXTENSION_DEVICE = 12
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _on_host(value):
    """A CPU tensor over the same memory."""
    if isinstance(value, torch.device):
        return _CPU
    if not isinstance(value, torch.Tensor) or value.is_cpu:
        return value
    if not value.numel():  # an `out=` that the kernel will resize
        return torch.empty(value.shape, dtype=value.dtype)
    storage = value.untyped_storage()
    memory = torch._C._construct_storage_from_data_pointer(
        storage.data_ptr(), _CPU, storage.nbytes()
    )
    view = torch.empty(0, dtype=value.dtype)
    return view.set_(memory, value.storage_offset(), value.shape, value.stride())


def _on_toy(tensor, index):
    """A toy tensor that takes over a CPU tensor's memory, by relabelling it in DLPack."""
    whole = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())
    capsule = torch.utils.dlpack.to_dlpack(whole if whole.numel() else whole.new_empty(1))
    label = (ctypes.c_int * 2).from_address(_capsule_pointer(capsule, b"dltensor") + 8)
    label[:] = _DLPACK_EXTENSION_DEVICE, index
    return torch.from_dlpack(capsule).as_strided(
        tensor.shape, tensor.stride(), tensor.storage_offset()
    )


def _is_wrapped_number(parameter, value):
    return str(parameter.type) == "Tensor" and isinstance(value, int | float)


def _run_on_host(operator, *args, **kwargs):
    originals, indices = {}, []

    def lowered(value):
        place = value.device if isinstance(value, torch.Tensor) else value
        if isinstance(place, torch.device) and place.type == "toy":
            indices.append(place.index or 0)
        host = _on_host(value)
        originals[id(host)] = host, value
        return host

    def raised(value):
        if not isinstance(value, torch.Tensor):
            return value
        if id(value) not in originals:
            return _on_toy(value, indices[0])
        original = originals[id(value)][1]
        resized = original.shape != value.shape
        return original.set_(_on_toy(value, indices[0])) if resized else original

    args, kwargs = tree_map(lowered, (args, kwargs))
    if any(map(_is_wrapped_number, operator._schema.arguments, args)):  # as in `x % 2`
        operator = operator.overloadpacket
    return tree_map(raised, operator(*args, **kwargs))


def _copy_from(source, destination, non_blocking=False):
    _on_host(destination).copy_(_on_host(source))
    return destination


def _resize(tensor, size, memory_format=None):
    return tensor if list(tensor.shape) == size else tensor.set_(tensor.new_empty(size))


def _overload(namespace, name):
    packet, _, overload = name.partition(".")
    return getattr(getattr(namespace, packet), overload or "default")


_everything = torch.library.Library("_", "IMPL")
_everything.fallback(_run_on_host, "PrivateUse1")

_aten = torch.library.Library("aten", "IMPL")
_aten.impl("_copy_from", _copy_from, "PrivateUse1")
_aten.impl("resize_", _resize, "PrivateUse1")
# These only describe memory, so the CPU's kernels serve for any device.
for _name in (
    "as_strided",
    "view",
    "_reshape_alias",
    "set_.source_Tensor",
    "set_.source_Storage_storage_offset",
):
    _aten.impl(
        _name,
        lambda *args, op=_overload(torch.ops.aten, _name): op.redispatch(_CPU_KERNELS, *args),  # noqa: B008
        "PrivateUse1",
    )

# gloo moves host memory, which is all that this device has.
_COLLECTIVES = (
    "allreduce_ reduce_ broadcast_ gather_ scatter_ send recv_ barrier "
    "_allgather_base_ _reduce_scatter_base_ alltoall_base_"
)
_c10d = torch.library.Library("c10d", "IMPL")
with warnings.catch_warnings():
    warnings.simplefilter("ignore")  # about replacing torch's own kernels for these
    for _name in _COLLECTIVES.split():
        _on_gloo = functools.partial(_run_on_host, _overload(torch.ops.c10d, _name))
        _c10d.impl(_name, _on_gloo, "PrivateUse1")
