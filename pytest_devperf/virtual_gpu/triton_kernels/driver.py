"""Taking over the launches of Triton's kernels, and what Triton asks of a driver."""

import functools
import importlib
import inspect
import sys
import time
import types
from collections.abc import Callable, Hashable
from typing import Any

import torch

from ...compat.triton_internals import configuration_text
from ...compat.triton_launches import tensors_passed
from ..listening import unheard
from ..model import target
from .autotuning import fastest, winner_first
from .compiling import Compilation
from .launches import KernelLaunch

_MOST_REMEMBERED = 1000  # of each autotuner's winners

_rehearsals: list[list[KernelLaunch]] = []  # inside one, a launch is only noted


def adapt_triton(triton: Any) -> None:
    triton.runtime.driver.set_active(_Driver())
    compile = triton.compiler.compile

    def compile_later(source: Any, target: Any = None, options: Any = None, **more: Any) -> Any:
        gpu = target or triton.runtime.driver.active.get_current_target()
        return Unloaded(Compilation(compile, source, gpu, options))

    triton.compile = compile_later
    triton.compiler.compile = compile_later
    sys.modules["triton.runtime.autotuner"].Autotuner.run = _run_autotuned
    triton.testing.do_bench = _predicting(triton.testing.do_bench)
    triton.testing.do_bench_cudagraph = _predicting(triton.testing.do_bench_cudagraph)


class Unloaded:
    """In place of Triton's `CompiledKernel`. It is compiled when something needs it to be."""

    function = None
    packed_metadata = None

    def __init__(self, compilation: Compilation) -> None:
        self.compilation = compilation

    def launch_metadata(self, *args: Any) -> None:
        """Nothing profiles it."""

    def _init_handles(self) -> None:
        if self.compilation.kernel.fault:
            raise self.compilation.error()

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
        since = time.perf_counter()
        source = self.compilation.source
        is_whole = len(arguments) == len(source.fn.arg_names)  # or else it has no constants
        names = source.fn.arg_names if is_whole else source.signature
        launch = KernelLaunch(self.compilation, grid, dict(zip(names, arguments, strict=False)))
        if _rehearsals:
            _rehearsals[-1].append(launch)
        else:
            launch.run({"": self.compilation}, None, since)

    @functools.cached_property
    def _compiled(self) -> Any:
        """For code that looks into it. By now it is known not to crash the compiler."""
        if self.compilation.kernel.fault and not self.compilation.excess:
            raise self.compilation.error()
        return self.compilation.compile()

    def __getattr__(self, name: str) -> Any:
        if name not in ("asm", "metadata", "name", "hash", "kernel", "src"):
            raise AttributeError(name)
        return getattr(self._compiled, name)


def _run_autotuned(tuner: Any, *args: Any, **kwargs: Any) -> Any:
    """The winner is chosen anew for other arguments, so that no earlier test has a say in it."""
    since = time.perf_counter()
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    named = tuner.nargs | kwargs

    def rehearsed(config: Any) -> tuple[Any, list[KernelLaunch]]:
        given = kwargs | config.all_kwargs()
        if config.pre_hook:
            config.pre_hook(tuner.nargs | given)
        _rehearsals.append([])
        try:
            return tuner.fn.run(*args, **given), _rehearsals[-1]
        finally:
            _rehearsals.pop()

    try:
        winners = vars(tuner).setdefault("devperf_winners", {})
        key = tuple(map(_summary, named.values()))
        if key not in winners:
            if len(winners) >= _MOST_REMEMBERED:
                winners.clear()
            with unheard():
                winners[key] = _tuned(tuner, kwargs, rehearsed)
        tuner.best_config, builds = winners[key]
        kernel, launches = rehearsed(tuner.best_config)
    finally:
        tuner.nargs = None
    for launch in launches:
        launch.run(builds, _tuning_of(tuner, named), since)
    return kernel


def _tuned(tuner: Any, kwargs: Any, rehearsed: Callable[[Any], Any]) -> tuple[Any, Any]:
    """The winning configuration, and the builds of all."""
    pruned = tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs
    configs = {configuration_text(config): config for config in pruned}
    offers = {name: each for name, config in configs.items() for each in rehearsed(config)[1]}
    if not offers:  # it only warms up
        return pruned[0], {}
    winner = fastest(offers)
    return configs[winner], winner_first(offers, winner)


def _summary(argument: Any) -> Hashable:
    tensors = tensors_passed([argument])
    if tensors:
        return tuple((each.shape, each.stride(), each.dtype) for each in tensors)
    return None if isinstance(argument, float) or callable(argument) else repr(argument)


def _tuning_of(tuner: Any, named: dict[str, Any]) -> Hashable:
    """The key for which a GPU would tune once."""
    if len(tuner.configs) == 1:
        return None
    dtypes = (str(each.dtype) for each in named.values() if hasattr(each, "dtype"))
    return *(_summary(named[name]) for name in tuner.keys if name in named), *dtypes


def _predicting(timer: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(timer)
    def predict(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(timer).bind(*args, **kwargs).arguments

        def call() -> None:
            for tensor in given.get("grad_to_none") or ():
                tensor.grad = None
            given["fn"]()

        # The counting engine stands on this package, and so can't be imported with it.
        stopwatch = importlib.import_module("....counting.stopwatch", __name__)
        predicted = stopwatch.predicted_ms(call)
        quantiles = given.get("quantiles") or ()
        if len(quantiles) > 1:
            return [predicted] * len(quantiles)
        return [predicted] if given.get("return_mode") == "all" else predicted

    return predict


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

    def get_benchmarker(self) -> Any:
        return sys.modules["triton.testing"].do_bench
