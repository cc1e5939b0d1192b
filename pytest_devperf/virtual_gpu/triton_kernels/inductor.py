"""`torch.compile` on the virtual GPU. Inductor writes its kernels, and they are only counted."""

import functools
import os
import sys
import time
import types
import zlib
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor

from ...compat.triton_internals import configuration_text
from ...records.files.folders import cache_folder
from ..imports import when_imported
from ..listening import as_a_replay
from .autotuning import fastest, winner_first
from .compiling import Compilation
from .launches import KernelLaunch

_CACHE = "TORCHINDUCTOR_CACHE_DIR"
_KEYS = {
    "torch._inductor.codecache": "compiled_fx_graph_hash",
    "torch._functorch._aot_autograd.autograd_cache": "autograd_cache_key",
}


class _Prepared(BaseException):
    """Leaves Inductor at the point where it would compile."""


def adapt_inductor() -> None:
    # What it decides here without timing must never be served to a real GPU.
    os.environ[_CACHE] = f"{os.environ.get(_CACHE) or cache_folder()}/torchinductor_virtual"
    guards: Any = torch._C._dynamo.guards
    guards._empty_strided_cuda = _allocate
    when_imported("torch._inductor.config", _configure)
    when_imported("torch._inductor.runtime.triton_heuristics", _adapt_kernels)
    when_imported("torch._inductor.runtime.benchmarking", _adapt_timing)
    when_imported("torch._inductor.choices", _adapt_choices)
    when_imported("torch._inductor.compile_fx", _adapt_graphs)
    for module, name in _KEYS.items():
        when_imported(module, functools.partial(_key_by_lines, name))


def _key_by_lines(name: str, module: Any) -> None:
    """Compiled code is kept with the lines that it came from, which our reasons name."""
    key_of = getattr(module, name)

    def with_lines(given: Any, *args: Any, **kwargs: Any) -> tuple[str, list[str]]:
        nodes = [each for each in getattr(given, "gm", given).graph.nodes if each.stack_trace]
        for node in nodes:  # each run has a copy of the project in another folder
            node.stack_trace = node.stack_trace.replace(f'"{Path.cwd()}{os.sep}', '"')
        lines = "".join(node.stack_trace for node in nodes)
        key, details = key_of(given, *args, **kwargs)
        return f"{key}{zlib.crc32(lines.encode()):08x}", details

    setattr(module, name, with_lines)


def _allocate(size: Any, stride: Any, dtype: torch.dtype) -> Tensor:
    return torch.empty_strided(size, stride, dtype=dtype, device="cuda")


def _configure(config: Any) -> None:
    config.compile_threads = 1  # its other processes would have no virtual GPU


def _adapt_timing(benchmarking: Any) -> None:
    """All choices tie, and so it keeps its first."""
    benchmarking.benchmarker.benchmark_gpu = lambda *args, **kwargs: 1.0


def _adapt_choices(choices: Any) -> None:
    """The first of `flex_attention`'s would be poor. Its default is tuned for each GPU."""
    kind = choices.InductorChoices
    for name in (name for name in dir(kind) if name.startswith("get_flex_")):
        setattr(kind, name, choices.config.patch(max_autotune=False)(getattr(kind, name)))


def _adapt_graphs(compile_fx: Any) -> None:
    compile_fx.cudagraphify = lambda model, *args, **kwargs: functools.partial(_replay, model)


def _replay(model: Any, inputs: Any) -> Any:
    with as_a_replay():
        return model(inputs)


def _adapt_kernels(heuristics: Any) -> None:
    heuristics.triton_helpers.set_driver_to_gpu = lambda: None
    heuristics.CachingAutotuner.precompile = lambda tuner, *args, **kwargs: None
    heuristics.CachingAutotuner.run = _run


class _Choice(NamedTuple):
    """The configuration that has won for some sizes."""

    config: Any
    grid: Any
    own: int  # how many of the arguments are the kernel's, and not the launcher's
    builds: dict[str, Compilation]


def _run(tuner: Any, *args: Any, **kwargs: Any) -> None:
    # Its benchmarks of fusions ask this whether a kernel spills.
    tuner.launchers = [types.SimpleNamespace(config=tuner.configs[0], n_regs=0, n_spills=0)]
    since = time.perf_counter()
    choices = vars(tuner).setdefault("devperf_choices", {})
    sizes = tuple(each for each in args if type(each) is int)
    if sizes not in choices:
        choices[sizes] = _choose(tuner, args)
    config, grid, own, builds = choices[sizes]
    _launch(tuner, config, grid, args[:own]).run(builds, None, since)


def _choose(tuner: Any, args: Any) -> _Choice:
    offers = {}
    choices = {}
    for config in tuner.configs:
        given, grid = tuner._interpret_args_grid(args, config)
        offers[configuration_text(config)] = _launch(tuner, config, grid, given)
        choices[configuration_text(config)] = config, grid, len(given)
    winner = fastest(offers)
    return _Choice(*choices[winner], winner_first(offers, winner))


def _launch(tuner: Any, config: Any, grid: Any, args: Any) -> KernelLaunch:
    compilation = _build(tuner, config)
    named = _named(compilation.source, config, args)
    return KernelLaunch(compilation, grid, named, is_inductors=True)


def _named(source: Any, config: Any, args: Any) -> dict[str, Any]:
    """Inductor passes either all the constants that it doesn't tune, or none."""
    names = [name for name in source.fn.arg_names if name not in config.kwargs]
    if len(names) != len(args):
        names = [name for name, kind in source.signature.items() if kind != "constexpr"]
    return dict(zip(names, args, strict=False))


@functools.cache
def _build(tuner: Any, config: Any) -> Compilation:
    triton: Any = sys.modules["triton"]
    compile_later = triton.compile

    def prepare(*args: Any, **kwargs: Any) -> None:
        raise _Prepared(compile_later(*args, **kwargs).compilation)

    more = [False] if torch.__version__ < "2.7" else []  # its `warm_cache_only`
    try:
        with mock.patch.object(triton, "compile", prepare):
            tuner._precompile_config(config, *more)
    except _Prepared as prepared:
        compilation: Compilation = prepared.args[0]
    return compilation
