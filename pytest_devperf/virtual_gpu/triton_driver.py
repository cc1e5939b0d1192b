"""Triton on the virtual GPU: a launch compiles its kernel for the target, and runs nothing."""

import functools
import math
import sys
import types
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch

from ..compat.triton_internals import configuration_text
from ..compat.triton_launches import TritonLaunch, tensors_passed
from ..records.kernels import Kernel, blame
from . import values
from .compiling import Compilation
from .listening import report_launch
from .model import target

_LARGEST_GRID = (2**31 - 1, 65535, 65535)  # on NVIDIA's GPUs


def adapt_triton(triton: Any) -> None:
    triton.runtime.driver.set_active(_Driver())
    compile = triton.compiler.compile

    def compile_later(source: Any, target: Any = None, options: Any = None, **more: Any) -> Any:
        gpu = target or triton.runtime.driver.active.get_current_target()
        return Unloaded(Compilation(compile, source, gpu, options))

    triton.compile = compile_later
    triton.compiler.compile = compile_later
    sys.modules["triton.runtime.autotuner"].Autotuner.run = _run_autotuned


class Unloaded:
    """In place of Triton's `CompiledKernel`. It is compiled when something needs it to be."""

    function = None
    packed_metadata = None

    def __init__(self, compilation: Compilation) -> None:
        self.compilation = compilation
        self.builds = {"": compilation}

    def launch_metadata(self, *args: Any) -> None:
        """Nothing profiles it."""

    def _init_handles(self) -> None:
        if self.compilation.kernel.fault:
            raise _error_of(self.compilation)

    @property
    def n_regs(self) -> int:
        return self.compilation.kernel.registers

    @property
    def n_spills(self) -> int:
        return self.compilation.kernel.spill_bytes // 4

    def run(self, *arguments: Any) -> None:
        """After the grid come six handles, and then the kernel's arguments."""
        self._launch(arguments[:3], arguments[9:])

    def __getitem__(self, grid: tuple[int, ...]) -> Callable[..., None]:
        return lambda *arguments, stream=None: self._launch(grid, arguments)

    def _launch(self, grid: tuple[int, ...], arguments: tuple[Any, ...]) -> None:
        self._init_handles()
        kernel = self.compilation.kernel
        is_too_large = any(size > most for size, most in zip(grid, _LARGEST_GRID, strict=False))
        if is_too_large and not target().amd_architecture:
            fault = f"doesn't fit: its grid is {grid}, and the largest is {_LARGEST_GRID}"
            raise blame(RuntimeError(f"{kernel.name} {fault}"), replace(kernel, fault=fault))
        tensors = tensors_passed(arguments)
        if any(tensor.is_cpu and tensor.numel() and not tensor.is_pinned() for tensor in tensors):
            raise ValueError("Pointer argument cannot be accessed from Triton (cpu tensor?)")
        if math.prod(grid):
            for tensor in tensors:
                values.mark_unknown(tensor)
            report_launch(TritonLaunch(kernel.name, tensors, self.builds))

    @functools.cached_property
    def _compiled(self) -> Any:
        """For code that looks into it. By now it is known not to crash the compiler."""
        if self.compilation.kernel.fault and not self.compilation.excess:
            raise _error_of(self.compilation)
        return self.compilation.compile()

    def __getattr__(self, name: str) -> Any:
        if name not in ("asm", "metadata", "name", "hash", "kernel", "src"):
            raise AttributeError(name)
        return getattr(self._compiled, name)


def _error_of(compilation: Compilation, kernel: Kernel | None = None) -> Exception:
    triton = sys.modules["triton"]
    kernel = kernel or compilation.kernel
    if compilation.excess:
        return blame(triton.OutOfResources(*compilation.excess), kernel)
    return blame(triton.CompilationError(None, None, f"{kernel.name} {kernel.fault}"), kernel)


def _run_autotuned(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """Nothing can be timed, so all are compiled, and the first that fits is launched."""
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    configs = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs

    def run(config: Any, warmup: bool) -> Any:
        given = kwargs | config.all_kwargs() | {"warmup": warmup}
        if config.pre_hook:
            config.pre_hook(tuner.nargs | given)
        return tuner.fn.run(*args, **given)

    offered = [(config, run(config, warmup=True)) for config in configs]
    builds = {configuration_text(config): each.compilation for config, each in offered}
    for build in builds.values():
        build.start()
    _require_one_that_fits(builds)
    tuner.best_config, chosen = next(
        pair for pair in offered if not pair[1].compilation.kernel.fault
    )
    chosen.builds = builds
    try:
        return run(tuner.best_config, kwargs.get("warmup", False))
    finally:
        tuner.nargs = None


def _require_one_that_fits(builds: Mapping[str, Compilation]) -> None:
    faulty = [build for build in builds.values() if build.kernel.fault]
    crashed = [build for build in faulty if build.has_crashed]
    if crashed:
        raise _error_of(crashed[0])
    if len(faulty) == len(builds):
        nearest = min(faulty, key=lambda build: build.excess[0] if build.excess else math.inf)
        among = f", and none of its {len(builds)} configurations does" if len(builds) > 1 else ""
        raise _error_of(nearest, replace(nearest.kernel, fault=nearest.kernel.fault + among))


class _Driver:
    """What Triton and the wrappers of its kernels ask of a driver."""

    def __init__(self) -> None:
        self.utils = types.SimpleNamespace(get_device_properties=self._properties)
        self.get_current_device = torch.cuda.current_device
        self.set_current_device = torch.cuda.set_device
        self.get_device_capability = torch.cuda.get_device_capability

    def _properties(self, device: int) -> dict[str, Any]:
        own: Any = torch.cuda.get_device_properties(device)
        return {
            "max_shared_mem": own.shared_memory_per_block_optin,
            "max_num_regs": own.regs_per_multiprocessor,
            "multiprocessor_count": own.multi_processor_count,
            "warpSize": own.warp_size,
            "max_threads_per_sm": own.max_threads_per_multi_processor,
            "sm_clock_rate": own.clock_rate,
            "mem_clock_rate": own.memory_clock_rate,
            "mem_bus_width": own.memory_bus_width,
            "arch": own.gcnArchName,
        }

    def is_active(self) -> bool:
        return True

    def get_current_target(self) -> Any:
        describe = sys.modules["triton.backends.compiler"].GPUTarget
        chosen = target()
        if chosen.amd_architecture:
            return describe("hip", chosen.amd_architecture, chosen.warp_size)
        major, minor = chosen.capability
        return describe("cuda", 10 * major + minor, chosen.warp_size)

    def get_current_stream(self, device: Any = None) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cuda", torch.cuda.current_device())

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_empty_cache_for_benchmark(self) -> torch.Tensor:
        return torch.empty(0, device="cuda")

    def clear_cache(self, cache: torch.Tensor) -> None:
        """There is none."""

    def get_benchmarker(self) -> Callable[..., Any]:
        return self._benchmark

    def _benchmark(self, call: Callable[[], object], quantiles: Any = None, **more: Any) -> Any:
        """For a library's own autotuner. All that fit tie."""
        call()
        return [1.0] * len(quantiles) if quantiles else 1.0
