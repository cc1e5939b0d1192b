"""Stand-ins for the functions of `triton.testing`, which hand their work to the running script."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Protocol
from unittest import mock

import numpy as np

from ....compat.triton_internals import is_autotuning
from ....errors import InputError

_SUMMARIES: dict[str, Callable[[Sequence[float]], Any]]
_SUMMARIES = {"min": min, "max": max, "mean": np.mean, "median": np.median}


class Script(Protocol):
    def time(self, fn: Any, gradients: Sequence[Any], graph: bool) -> tuple[list[float], float]:
        """The milliseconds of each sample, and their mean."""

    def report(self, mark: Any, *args: Any, **kwargs: Any) -> Any:
        """In place of the `run` of what `perf_report` returns."""


_running: list[Script | None] = [None]


@contextlib.contextmanager
def handled_by(script: Script | None) -> Iterator[None]:
    _running.append(script)
    try:
        yield
    finally:
        _running.pop()


@contextlib.contextmanager
def timers_replaced() -> Iterator[None]:
    """Outside a script, and for an autotuner, they do what they always did."""
    from triton import testing

    names = [name for name in dir(testing) if name.startswith("do_bench")]
    timers: Any = {name: _timer(getattr(testing, name), "cudagraph" in name) for name in names}
    original = testing.Mark.run

    def run(mark: Any, *args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        script = _running[-1]
        return (script.report if script else original)(mark, *args, **kwargs)

    with mock.patch.multiple(testing, **timers), mock.patch.object(testing.Mark, "run", run):
        yield


def _timer(original: Callable[..., Any], graph: bool) -> Callable[..., Any]:
    @functools.wraps(original)
    def timer(*args: Any, **kwargs: Any) -> Any:
        __tracebackhide__ = True
        script = _running[-1]
        if script is None or is_autotuning():
            return original(*args, **kwargs)
        bound = inspect.signature(original).bind(*args, **kwargs)
        bound.apply_defaults()
        given = bound.arguments
        mode = given["return_mode"]
        if mode not in (*_SUMMARIES, "all"):
            raise InputError(f"return_mode must be {', '.join(_SUMMARIES)} or all, not {mode!r}")
        with handled_by(None):
            times, mean = script.time(given["fn"], list(given["grad_to_none"] or ()), graph)
        if given["quantiles"] is not None:
            quantiles = np.quantile(times, list(given["quantiles"])).tolist()
            return quantiles[0] if len(quantiles) == 1 else quantiles
        if mode == "all":
            return times
        return mean if mode == "mean" else float(_SUMMARIES[mode](times))

    return timer
