"""`torch.compile` on the virtual GPU. Inductor writes its kernels, and they are only counted."""

import functools
import os
import sys
import types
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from ..compat.triton_internals import configuration_text
from ..compat.triton_launches import TritonLaunch, tensors_passed
from ..records.files.folders import cache_folder
from . import values
from .compiling import Compilation
from .imports import when_imported
from .listening import as_a_replay, report_launch

_CACHE = "TORCHINDUCTOR_CACHE_DIR"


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
    when_imported("torch._inductor.compile_fx", _adapt_graphs)


def _allocate(size: Any, stride: Any, dtype: torch.dtype) -> Tensor:
    return torch.empty_strided(size, stride, dtype=dtype, device="cuda")


def _configure(config: Any) -> None:
    config.compile_threads = 1  # its other processes would have no virtual GPU


def _adapt_timing(benchmarking: Any) -> None:
    """All choices tie, and so it keeps its first."""
    benchmarking.benchmarker.benchmark_gpu = lambda *args, **kwargs: 1.0


def _adapt_graphs(compile_fx: Any) -> None:
    compile_fx.cudagraphify = lambda model, *args, **kwargs: functools.partial(_replay, model)


def _replay(model: Any, inputs: Any) -> Any:
    with as_a_replay():
        return model(inputs)


def _adapt_kernels(heuristics: Any) -> None:
    heuristics.triton_helpers.set_driver_to_gpu = lambda: None
    heuristics.CachingAutotuner.precompile = lambda tuner, *args, **kwargs: None
    heuristics.CachingAutotuner.run = _run


def _run(tuner: Any, *args: Any, **kwargs: Any) -> None:
    # Nothing is compiled before a check needs it. Autotuning only asks whether it spills.
    tuner.launchers = [types.SimpleNamespace(config=tuner.configs[0], n_regs=0, n_spills=0)]
    updated = []
    for name, argument in zip(tuner.fn.arg_names, args, strict=False):
        if isinstance(argument, Tensor) and not name.startswith("in_ptr"):
            values.mark_unknown(argument)
        if name.startswith("in_out_ptr"):
            updated.append(argument)
    report_launch(
        TritonLaunch(tuner.fn.__name__, tensors_passed(args), _builds(tuner), tuple(updated))
    )


@functools.cache
def _builds(tuner: Any) -> dict[str, Compilation]:
    return {configuration_text(config): _build(tuner, config) for config in tuner.configs}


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
