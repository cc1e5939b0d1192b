"""Every use of the private parts of Triton and of Inductor's autotuner."""

import contextlib
import hashlib
import importlib.util
import json
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

_TRITON = "triton.runtime.autotuner"
_INDUCTOR = "torch._inductor.runtime.triton_heuristics"
_INTERPRETER = "triton.runtime.interpreter"
_TUNING_MODULES = _TRITON, "torch._inductor.", "helion.autotuner"


def is_autotuning() -> bool:
    """Whether an autotuner is among the callers."""
    frame: Any = sys._getframe()
    while frame and not str(frame.f_globals.get("__name__")).startswith(_TUNING_MODULES):
        frame = frame.f_back
    return bool(frame)


def autotuner_class() -> Any:
    """None until something has imported Triton."""
    return getattr(sys.modules.get(_TRITON), "Autotuner", None)


def sharing_timings(folder: Callable[[], Path]) -> contextlib.AbstractContextManager[object]:
    """Have Triton's autotuner take each timing from the first process that made it.

    So all choose alike, and later ones compile only the winner.
    """
    original = autotuner_class()._bench

    def bench(tuner: Any, *args: Any, config: Any, **meta: Any) -> Any:
        path = folder() / _timing_key(tuner, tuner.nargs | meta, config)
        with contextlib.suppress(OSError, ValueError):  # another rank may be writing it
            return json.loads(path.read_bytes())
        timing = original(tuner, *args, config=config, **meta)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(timing, default=float), encoding="utf-8")
        return timing

    return mock.patch.object(autotuner_class(), "_bench", bench)


def _timing_key(tuner: Any, arguments: dict[str, Any], config: Any) -> str:
    code = tuner.base_fn.__code__
    values = [arguments.get(name) for name in tuner.keys]
    tensors = [
        (v.dtype, getattr(v, "device", None)) for v in arguments.values() if hasattr(v, "dtype")
    ]
    key = code.co_filename, code.co_firstlineno, code.co_code, values, tensors, str(config)
    return hashlib.sha256(repr(key).encode()).hexdigest()


@contextlib.contextmanager
def noting_choices() -> Iterator[dict[str, str]]:
    """Fills in the configuration of each autotuned kernel that is launched inside."""
    choices: dict[str, str] = {}

    def noting(kind: Any, describe: Callable[[Any], tuple[str, Any]]) -> Any:
        original = kind.run

        def run(tuner: Any, *args: Any, **kwargs: Any) -> Any:
            result = original(tuner, *args, **kwargs)
            name, config = describe(tuner)
            text = "" if config is None else configuration_text(config)
            if text not in choices.get(name, ""):
                choices[name] = " and ".join(filter(None, [choices.get(name), text]))
            return result

        return mock.patch.object(kind, "run", run)

    with contextlib.ExitStack() as stack:
        kind = autotuner_class()
        if kind:
            stack.enter_context(noting(kind, lambda t: (t.base_fn.__name__, t.best_config)))
        kind = getattr(sys.modules.get(_INDUCTOR), "CachingAutotuner", None)
        if kind:
            stack.enter_context(noting(kind, _inductors_choice))
        yield choices


@contextlib.contextmanager
def noting_interpreted() -> Iterator[list[str]]:
    """Fills in the name of each kernel that Triton's interpreter runs inside."""
    kernels: list[str] = []
    if "TRITON_INTERPRET" in os.environ and importlib.util.find_spec("triton"):
        importlib.import_module(_INTERPRETER)  # the call itself may be the first to import it
    executor = getattr(sys.modules.get(_INTERPRETER), "GridExecutor", None)
    if executor is None:
        yield kernels
        return
    original = executor.__call__

    def launch(self: Any, *args: Any, **kwargs: Any) -> Any:
        kernels.append(self.fn.__name__)
        return original(self, *args, **kwargs)

    with mock.patch.object(executor, "__call__", launch):
        yield kernels


def _inductors_choice(tuner: Any) -> tuple[str, Any]:
    launcher = next(iter(tuner.launchers), None)
    return str(tuner.inductor_meta.get("kernel_name")), getattr(launcher, "config", None)


def configuration_text(config: Any) -> str:
    values = config.kwargs | {"num_warps": config.num_warps, "num_stages": config.num_stages}
    return " ".join(f"{name}={value}" for name, value in values.items())


def with_driver(driver: object) -> contextlib.AbstractContextManager[object]:
    """Triton's own way to set one has no way back on a machine without a GPU."""
    config = sys.modules["triton.runtime.driver"].driver
    return mock.patch.object(config, "_active" if "_active" in vars(config) else "active", driver)
