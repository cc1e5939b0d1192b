"""Making `torch.cuda` answer for the virtual GPU.

It is the native functions below the module that are replaced, so its own Python runs as it does
on a GPU, and a name that was imported from it earlier still works.
"""

import os
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import UntypedStorage

from ..units import KIB
from . import attention, graphs, memory, native, streams, values
from .generators import adapt_generators
from .imports import when_imported
from .listening import report_made_up_read, report_wait
from .model import target

_REGISTERS = 64 * KIB  # on each multiprocessor
_CUDNN_VERSION = 91002  # that of the wheels for CUDA 12.8
_RESERVED_SHARED = KIB  # what the system takes of each block's shared memory

# Functions of `torch._C` that need to do nothing, with their answers.
_CONSTANTS: dict[str, Any] = {
    "_cuda_getCurrentRawStream": 0,
    "_cuda_getCurrentBlasHandle": 0,
    "_cuda_get_sync_debug_mode": 0,
    "_cuda_getMemoryFraction": 1.0,
    "_cuda_getAllocatorBackend": "native",
    "_cuda_getCompiledVersion": 12080,
    "_cuda_hasPrimaryContext": True,
    "_cuda_isInBadFork": False,
    "_cuda_cudaCachingAllocator_is_enabled": True,
    "_cuda_canDeviceAccessPeer": True,
    "_cuda_memorySnapshot": {"segments": [], "device_traces": []},
    "_is_flash_attention_available": True,
    "_accelerator_isAllocatorInitialized": True,
    **dict.fromkeys(
        (
            "_cuda_init",
            "_host_emptyCache",
            "_set_cached_tensors_enabled",
            "_cuda_sleep",
            "_cuda_ipc_collect",
        )
    ),
    **dict.fromkeys(("_cuda_resetAccumulatedMemoryStats", "_accelerator_resetAccumulatedStats")),
    **dict.fromkeys(("_cuda_set_sync_debug_mode", "_cuda_setMemoryFraction")),
    **dict.fromkeys(("_cuda_clearCublasWorkspaces", "_cuda_record_memory_history")),
}


def adapt_torch() -> None:
    below: dict[str, Any] = {name: _constant(name, value) for name, value in _CONSTANTS.items()}
    below |= {
        "_has_cuda": True,
        "_cuda_synchronize": lambda: report_wait("synchronize"),
        "_cuda_getCurrentStream": streams.current_identity,
        "_cuda_getDefaultStream": streams.default_identity,
        "_cuda_setStream": streams.make_current,
        "_cuda_getArchFlags": lambda: "sm_{}{}".format(*target().capability),
        "_cuda_getDeviceCount": device_count,
        "_cuda_getDevice": lambda: _exchange_device(-1),
        "_cuda_setDevice": lambda device: _exchange_device(device),
        "_cuda_exchangeDevice": _exchange_device,
        "_cuda_maybeExchangeDevice": _maybe_exchange_device,
        "_cuda_memoryStats": lambda device: memory.stats(device),
        "_accelerator_getDeviceStats": lambda device: memory.stats(device),
        "_accelerator_getMemoryInfo": lambda device: memory.free_and_total(device),
        "_cuda_resetPeakMemoryStats": lambda device: _reset_peaks(device),
        "_accelerator_resetPeakStats": lambda device: _reset_peaks(device),
        "_cuda_emptyCache": lambda: _empty_cache(),
        "_accelerator_emptyCache": lambda: _empty_cache(),
        "_cuda_cudaCachingAllocator_set_allocator_settings": lambda text: _configure(text),
        "_accelerator_setAllocatorSettings": lambda text: _configure(text),
        "_cuda_CUDAAllocator_AllocatorState": type("AllocatorState", (), {}),
        "_can_use_flash_attention": attention.can_use_flash,
        "_can_use_mem_efficient_attention": attention.can_use_efficient,
        "_can_use_cudnn_attention": attention.can_use_cudnn,
    }
    vars(torch._C).update(below)
    adapt_generators()
    streams.follow_events()
    _adapt_module()
    _adapt_storages()
    when_imported("torch.testing._comparison", _adapt_comparisons)
    when_imported("torch._dynamo.device_interface", _adapt_compiler)


def device_count() -> int:
    """One, unless it is a rank: with more, trainers would start ranks of their own."""
    in_a_group = torch.distributed.is_available() and torch.distributed.is_initialized()
    ranks = torch.distributed.get_world_size() if in_a_group else 1
    ranks = max(ranks, int(os.environ.get("LOCAL_WORLD_SIZE") or 1))
    return min(ranks, memory.DEVICES)


def _exchange_device(device: int) -> int:
    """Returns the one that was current. A negative one changes nothing."""
    if device >= memory.DEVICES:
        raise RuntimeError("CUDA error: invalid device ordinal")
    return native.call("exchange_device", device)


def _maybe_exchange_device(device: int) -> int:
    return _exchange_device(device)


def _reset_peaks(device: int) -> None:
    native.call("reset_peaks", device % memory.DEVICES)


def _empty_cache() -> None:
    """Giving memory back waits for the device."""
    if not values.is_capturing():
        report_wait("empty_cache")
    memory.empty_cache()


def _configure(text: str) -> None:
    native.call("configure", text.encode())


def _constant(name: str, value: Any) -> Callable[..., Any]:
    """torch's compiler refuses one function under two names."""

    def function(*args: Any, **kwargs: Any) -> Any:
        return value

    function.__name__ = name
    return function


def _adapt_module() -> None:
    cuda: Any = torch.cuda
    cuda._initialized = True
    cuda.device_count = device_count
    cuda._is_in_bad_fork = _constant("_is_in_bad_fork", False)
    cuda._exchange_device = _exchange_device
    cuda._maybe_exchange_device = _maybe_exchange_device
    cuda._get_device_properties = lambda device: _properties()
    cuda.get_device_properties = get_device_properties
    generators = (torch.Generator(f"cuda:{index}") for index in range(memory.DEVICES))
    cuda.default_generators = tuple(generators)
    runtime = types.SimpleNamespace(
        cudaMemGetInfo=memory.free_and_total,
        cudaProfilerStart=int,
        cudaProfilerStop=int,
        cudaError=types.SimpleNamespace(success=0),
    )
    cuda._cudart = runtime
    cuda.graphs._cuda_isCurrentStreamCapturing = values.is_capturing
    cuda.graphs._graph_pool_handle = graphs.new_pool
    ranges = "rangePushA", "rangePop", "rangeStartA", "rangeEnd", "markA"
    cuda.nvtx._nvtx = types.SimpleNamespace(**{name: _constant(name, 0) for name in ranges})
    for module in (cuda, cuda.streams):
        module.Stream = streams.VirtualStream
        module.Event = streams.VirtualEvent
    # A build's own cuDNN would call the driver, and a CPU build has none.
    torch.backends.cudnn.is_acceptable = _constant("is_acceptable", False)
    torch._C._has_cudnn = False
    torch.backends.cudnn.version = _constant("version", _CUDNN_VERSION)


def get_device_properties(device: Any = None) -> types.SimpleNamespace:
    return _properties()


def _properties() -> types.SimpleNamespace:
    chosen = target()
    reserved = 0 if chosen.amd_architecture or chosen.capability < (8, 0) else _RESERVED_SHARED
    return types.SimpleNamespace(
        name=chosen.model,
        major=chosen.capability[0],
        minor=chosen.capability[1],
        gcnArchName=chosen.amd_architecture or chosen.model,
        total_memory=chosen.memory_bytes,
        multi_processor_count=chosen.multiprocessors,
        max_threads_per_multi_processor=chosen.threads_per_multiprocessor,
        max_threads_per_block=1024,
        regs_per_multiprocessor=_REGISTERS,
        warp_size=chosen.warp_size,
        L2_cache_size=chosen.cache_bytes,
        shared_memory_per_block=chosen.shared_bytes if chosen.amd_architecture else 48 * KIB,
        shared_memory_per_block_optin=chosen.shared_bytes,
        shared_memory_per_multiprocessor=chosen.shared_bytes + reserved,
        # Only the product of these two is known, and torch uses no more.
        memory_bus_width=4096,
        memory_clock_rate=round(chosen.bandwidth_gbps * 1e6 / 1024),
        clock_rate=1_500_000,
        is_integrated=0,
        is_multi_gpu_board=0,
        uuid="00000000-0000-0000-0000-000000000000",
    )


def _adapt_storages() -> None:
    """torch makes and resizes a GPU's storages past the allocator that it was given."""
    make = UntypedStorage.__new__
    resize = UntypedStorage.resize_

    def __new__(cls: Any, *args: Any, **kwargs: Any) -> Any:
        device = kwargs.get("device")
        if device is None or torch.device(device).type != "cuda":
            return make(cls, *args, **kwargs)
        return torch.empty(args or 0, dtype=torch.uint8, device=device).untyped_storage()

    def resize_(self: UntypedStorage, size: int) -> Any:
        if self.device.type != "cuda":
            return resize(self, size)
        if self.nbytes() and size:  # its content must stay
            content = (
                torch.empty(0, dtype=torch.uint8, device=self.device).set_(self)[:size].clone()
            )
            native.resize(self, size)
            content.new_empty(0).set_(self)[: len(content)].copy_(content)
        else:
            native.resize(self, size)
            vars(self).clear()  # it is as new
        return self

    UntypedStorage.__new__ = __new__  # type: ignore[method-assign]
    UntypedStorage.resize_ = resize_  # type: ignore[assignment, method-assign]


def _adapt_comparisons(comparison: Any) -> None:
    """`assert_close` still compares shapes and dtypes, and real values."""
    compare = comparison.TensorLikePair._compare_values

    def compare_values(pair: Any, *tensors: Any) -> None:
        given = (each for each in (pair.actual, pair.expected) if type(each) is torch.Tensor)
        if values.quality_of(each for each in given if each.is_cuda) != values.Quality.REAL:
            report_made_up_read(is_guessed=False)
        else:
            compare(pair, *tensors)

    comparison.TensorLikePair._compare_values = compare_values


def _adapt_compiler(interfaces: Any) -> None:
    """It may have been imported first, and then has taken the module's classes as they were."""
    cuda = interfaces.CudaInterface
    cuda.Stream = streams.VirtualStream
    cuda.Event = streams.VirtualEvent
    cuda.device_count = staticmethod(device_count)
    cuda.get_raw_stream = staticmethod(torch._C._cuda_getCurrentRawStream)
    cuda.exchange_device = staticmethod(torch.cuda._exchange_device)
    cuda.maybe_exchange_device = staticmethod(torch.cuda._maybe_exchange_device)
