"""Running one script. Each thing that it times is a case, or else one of its optimizer steps is."""

import collections
import contextlib
import functools
import inspect
import itertools
import math
import os
import runpy
import statistics
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import pytest
import torch

from ....calls.call import Call
from ....calls.frames import is_ours, is_users
from ....calls.options import CaseOptions
from ....calls.prepared import PreparedCase, Request
from ....cases.callable_case import CallableCase
from ....cases.case import WrappedCase
from ....counting.step_recording import NoStep
from ....counting.stopwatch import predicted_ms
from ....errors import CaseError, first_line
from ....names import name_of
from ....ops.workloads.script_files import times_something
from ....records.finding import Finding
from ....records.result import Result
from ....records.row import Work
from ....runner.virtual_faults import with_virtual_cause
from ....stack import with_room
from ...runtime.case_runs import origin_of, results_of, run_case, with_rank
from ...runtime.failures import GateFailure
from ...runtime.identity import WANTED, device_of
from ...runtime.runtime import Runtime
from .naming import described
from .process_state import as_main
from .sweep import Point, Sweep
from .timers import handled_by
from .training import as_under_torchrun, gate_a_step

_NOTHING = (
    "it measured nothing. It must step an optimizer, or call triton.testing's do_bench or "
    "do_bench_cudagraph, directly or through the run() of a perf_report. Give it any arguments "
    "that it needs with --devperf-script-args"
)
_ON_RANKS = (
    "it runs on several ranks, and a script is measured in one process. Move what it times into a "
    "test that is marked @pytest.mark.devperf(group=2), for which the ranks are started. For a "
    "training script that torchrun would start, give --devperf-script-group=N"
)
_ASKS = "it asks for input, and no one is there to answer. Give it arguments instead"


class _Done(BaseException):
    """A worker has served the cases that it was asked for."""


class _StartsRanks(BaseException):
    """Other processes have Triton's own timers, so nothing in them would be judged."""


def _refuse_ranks(*args: Any, **kwargs: Any) -> None:
    raise _StartsRanks


def _joining_ranks() -> Callable[..., None]:
    """A script may make a group of its one process."""
    join = torch.distributed.init_process_group

    def join_alone(*args: Any, **kwargs: Any) -> None:
        stated = inspect.signature(join).bind(*args, **kwargs).arguments.get("world_size")
        if (stated or int(os.environ.get("WORLD_SIZE", "1"))) > 1:
            raise _StartsRanks
        join(*args, **kwargs)

    return join_alone


class ScriptRun:
    """Runs the script as `__main__`, and stands in for Triton's timers meanwhile."""

    def __init__(self, item: pytest.Item) -> None:
        self._item = item
        self._runtime = Runtime.of(item.config)
        self._device = self._runtime.devices.open(device_of(item))
        self._wanted = set(item.stash.get(WANTED, ()))
        self._names: collections.Counter[str] = collections.Counter()
        self._places: collections.Counter[str] = collections.Counter()
        self._sites: collections.Counter[str] = collections.Counter()
        self._point: Point | None = None
        self._place = ""  # the name of the point, made unique
        self._results = results_of(item)

    def run(self) -> None:
        __tracebackhide__ = True
        try:
            if times_something(self._item.path):
                self._execute()
            else:
                gate_a_step(self._item, self._execute)
        except _Done:
            return
        except _StartsRanks:
            self._fail(_ON_RANKS)
        except GateFailure:
            raise
        except NoStep as error:
            if not self._names:  # or else it has timed something, through another module
                self._fail(str(error) if error.has_trained else _NOTHING)
        except Exception as error:
            where = f" at {self._place}" if self._point else ""
            self._fail(_raised(error) + where, _frames(error), error)
        if not (self._names or self._wanted or self._results or self._runtime.serving):
            self._fail(_NOTHING)

    def _execute(self) -> None:
        __tracebackhide__ = True
        settings = self._runtime.settings
        path = self._item.path
        ranks: contextlib.AbstractContextManager[object]
        if settings.script_group:
            ranks = as_under_torchrun(settings.script_group, settings.is_virtual)
        else:
            ranks = mock.patch.object(torch.distributed, "init_process_group", _joining_ranks())
        try:
            with (
                as_main(path, settings.script_args, self._device.device),
                handled_by(self),
                mock.patch.object(torch.multiprocessing, "spawn", _refuse_ranks),
                mock.patch.object(torch.multiprocessing, "start_processes", _refuse_ranks),
                ranks,
            ):
                with_room(functools.partial(runpy.run_path, str(path), run_name="__main__"))
        except SystemExit as error:
            if error.code:
                raise CaseError(f"it exited with {error.code!r}") from None

    def _fail(self, reason: str, details: str = "", error: Exception | None = None) -> None:
        __tracebackhide__ = True
        item = self._item
        options = with_rank(item, CaseOptions())
        id = "::".join(filter(None, [item.nodeid, options.name]))
        work = Work(item.path.stem, "none", ())
        result = Result(id, origin_of(item, options), work, (Finding("time", "error", reason),))
        self._results.append((error and with_virtual_cause(result, error)) or result)
        raise GateFailure(
            f"{item.path.name}: {self._results[-1].reason}\n{details}".strip()
        ) from None

    def report(
        self,
        mark: Any,
        show_plots: bool = False,
        print_data: bool = False,
        save_path: str = "",
        return_df: bool = False,
        **kwargs: Any,
    ) -> Any:
        """It shows and saves nothing, since the run's own reports do."""
        __tracebackhide__ = True
        kwargs = {k: v for k, v in kwargs.items() if k not in ("diff_col", "save_precision")}
        single = not isinstance(mark.benchmarks, list | tuple)
        sweeps = Sweep.all_of([mark.benchmarks] if single else mark.benchmarks, name_of(mark.fn))
        for sweep in sweeps:
            for point in sweep.points():
                sweep.add(self._run_point(mark.fn, point, kwargs))
            if print_data:
                labels, rows = sweep.table()
                print(
                    f"{sweep.plot}:", *("  ".join(map(str, r)) for r in [labels, *rows]), sep="\n"
                )
        if not return_df:
            return None
        import pandas

        frames = [
            pandas.DataFrame(rows, columns=labels) for labels, rows in map(Sweep.table, sweeps)
        ]
        return frames[0] if single else frames

    def _run_point(self, fn: Any, point: Point, kwargs: dict[str, Any]) -> Any:
        __tracebackhide__ = True
        self._place = _numbered(self._places, point.name)
        if self._wanted and not any(name.startswith(self._place) for name in self._wanted):
            return math.nan
        self._point = point
        result = fn(**point.arguments, **kwargs)
        self._point = None
        return result

    def time(self, fn: Any, gradients: Sequence[Any], graph: bool) -> tuple[list[float], float]:
        __tracebackhide__ = True

        def clear_gradients() -> None:
            for tensor in gradients:
                tensor.grad = None

        call = Call(fn, setup=clear_gradients if gradients else None).without_partial()
        reached = [tensor for tensor in call.captured if tensor.numel() > 1]
        name = _numbered(self._names, self._place if self._point else described(call, reached))
        site = self._place if self._point else _numbered(self._sites, _line_in(self._item.path))
        if self._wanted and name not in self._wanted:
            return self._rough_time(call)
        # Triton flushes the cache before each call, but not inside a graph.
        captures = graph and self._device.device.type != "cpu"
        options = CaseOptions(name, graph=captures, cache="warm" if graph else "cold", site=site)
        conditions = self._runtime.cases.conditions(device_of(self._item), options)
        operator = self._point.plot if self._point else name.partition("[")[0]
        case = _PointCase(CallableCase(call, conditions, operator, reached), self._point)
        result = run_case(self._item, case, options, origin_of(self._item, options))
        if self._wanted == {name}:
            raise _Done
        self._wanted.discard(name)
        if result is None or (result.measurement and not result.timed):  # None in a worker
            return self._rough_time(call)
        measurement = result.timed
        if not measurement:
            return [math.nan], math.nan
        rare = measurement.mean_seconds != measurement.seconds
        mean = measurement.mean_seconds if rare else statistics.fmean(result.samples)
        return [seconds * 1e3 for seconds in result.samples], mean * 1e3

    def _rough_time(self, call: Call) -> tuple[list[float], float]:
        """For the script to go on with. Nothing is judged by it."""
        call.prepare()
        if self._device.is_virtual:
            milliseconds = predicted_ms(call.invoke)
        else:
            milliseconds = max(self._device.time(call.invoke) * 1e3, 1e-6)
        return [milliseconds], milliseconds


class _PointCase(WrappedCase):
    """Tells the reports which point of a plot the case is."""

    def __init__(self, case: CallableCase, point: Point | None) -> None:
        self._case = case
        self._local = case
        self._point = point

    @contextlib.contextmanager
    def prepared(self, request: Request) -> Iterator[PreparedCase]:
        with self._local.prepared(request) as prepared:
            point = self._point
            if point:
                prepared.extra["point"] = {
                    "plot": point.plot,
                    "x": point.x,
                    "provider": point.provider,
                }
            yield prepared


def _raised(error: Exception) -> str:
    if isinstance(error, EOFError) and "reading a line" in str(error):
        return _ASKS
    return str(error) if isinstance(error, CaseError) else f"it raised {first_line(error)}"


def _frames(error: Exception) -> str:
    """The script's own."""
    frames = traceback.extract_tb(error.__traceback__)
    own = itertools.dropwhile(lambda frame: not is_users(frame.filename), frames)
    return "".join(traceback.format_list([each for each in own if not is_ours(each.filename)]))


def _numbered(counts: collections.Counter[str], name: str) -> str:
    counts[name] += 1
    return f"{name} #{counts[name]}" if counts[name] > 1 else name


def _line_in(script: Path) -> str:
    """The line of the script that is running."""
    frames = traceback.extract_stack()
    lines = [frame.lineno for frame in frames if frame.filename == str(script)]
    return f"line {lines[-1] if lines else 0}"
