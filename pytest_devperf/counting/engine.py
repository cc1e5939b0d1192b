"""Preparing a case on a target: its first call is repeated under the recorder, and never timed."""

import contextlib
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch

from .. import virtual_gpu
from ..calls.call import Call
from ..calls.compiled import compile_metrics
from ..calls.conditions import Conditions
from ..calls.drift import DriftCheck
from ..calls.first_call import FirstCall, Repeater
from ..calls.footprint import blocks_behind
from ..calls.frames import frames_of
from ..calls.options import CaseOptions
from ..calls.prepared import Kind, Request
from ..calls.remembered import remembered_result
from ..calls.state.reach import Reach
from ..compat.torch_internals import compile_stance, recompile_guard
from ..devices import open_device, target_software
from ..errors import CaseError, as_repeat
from ..gc_pause import gc_paused
from ..prediction.summary import Forecast
from ..records.breakdown import Breakdown
from ..records.counts import Counts
from ..records.measurement import CaseInfo
from ..records.metrics import (
    CompileMetrics,
    LeakMetrics,
    MemoryMetrics,
    Metrics,
    Observations,
    WorkMetrics,
)
from ..records.readings import Block
from ..records.trace import Collective, Trace
from . import metrics
from .description import with_counts, with_kernels
from .kernels import kernel_metrics, kernels_of, triton_compiles
from .leaks import leak_metrics
from .memory import MemoryReading
from .repeats import CountedCall, CountedRepeats
from .unseen_work import unseen_work

_ALIKE = 0.02  # a next call whose cost is so close to the first's needs no metrics of its own


@dataclass
class CountedCase:
    """A prepared case that has been counted, and has no samples."""

    description: CaseInfo
    one_call: Repeater
    _drift: DriftCheck | None
    _profile: Callable[[Repeater, str], None]
    _forecast: Forecast | None
    extra: dict[str, Any] = field(default_factory=dict)  # for `details`

    def block(self) -> Block:
        raise NotImplementedError("nothing is timed on a target")

    def turn(self, core: int, batches: int) -> float:
        raise NotImplementedError("nothing is timed on a target")

    def details(self) -> dict[str, Any]:
        drift = self._drift.verdict() if self._drift else ""
        return self.extra | ({"drift": drift} if drift else {})

    def breakdown(self) -> Breakdown:
        return ()

    def save_profile(self, path: str) -> None:
        if self._forecast:
            Path(path).write_text(json.dumps(self._forecast.chrome_trace()), encoding="utf-8")
        else:
            self._profile(self.one_call, path)


def count_call(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Counts:
    """For a plain program, which has no case."""
    call = Call(fn, args, kwargs)
    places = (each.device for each in Reach.of(call).tensors if not each.is_cpu)
    place = next(places, torch.device("cpu"))
    if virtual_gpu.is_installed():
        virtual_gpu.refresh()
        place = torch.device("cuda", 0)
    device = open_device(str(place), torch.get_num_threads())
    with device.selected():
        first = FirstCall(call, Conditions(device, CaseOptions()))
        with first.repeatable():
            return CountedRepeats(first, first.one_call).count(first.one_call(id)).counts


@contextlib.contextmanager
def counted_case(
    first: FirstCall,
    known: CaseInfo,
    request: Request,
    kind: Kind,
    profile: Callable[[Repeater, str], None],
) -> Iterator[CountedCase]:
    """`known` is what the case says of itself, and `profile` saves a profiler's trace of it."""
    conditions = first.conditions
    with conditions.repeating(), first.repeatable():
        if conditions.comm:
            with as_repeat():
                first.one_call()()  # DDP rebuilds its buckets in its second step
        counter = _CaseCounter(first, request, kind)
        cache = request.cache or conditions.options.cache
        known = replace(known, signature=replace(known.signature, cache=cache))
        with as_repeat():
            description = counter.described(replace(known, software=target_software()))
        yield CountedCase(description, first.one_call, counter.drift, profile, counter.forecast)


class _CaseCounter:
    """Counts a call from the first state, and also the next one if that state moves on.

    Only the next one finds a cache filled, or has an optimizer's state beside its activations.
    """

    def __init__(self, first: FirstCall, request: Request, kind: Kind) -> None:
        self._first = first
        self._conditions = first.conditions
        self._request = request
        self._kind = kind
        self._repeats = CountedRepeats(first, first.one_call)
        self._replaces_tensors = _replaces_tensors(first)
        self._next: CountedCall | None = None
        self.drift: DriftCheck | None = None
        moves_on = bool(first.state.changes.cells or self._replaces_tensors)
        self._leak = LeakMetrics(bytes=0.0)
        if kind == "torch":  # one of torch's own operators keeps no state
            self._repeats.summarize(first.one_call())
        else:
            moves_on = self._conditions.on_any_rank(moves_on)
            with first.state.later_changes_undone(thorough=moves_on), gc_paused():
                self._count_from_the_first_state(moves_on)
        assert self._repeats.first
        self._counted = self._repeats.first
        self.forecast = self._counted.forecast

    def _count_from_the_first_state(self, moves_on: bool) -> None:
        first = self._first
        watches_leaks = self._conditions.device.is_virtual and "leak" in self._request.checks
        held = virtual_gpu.held if watches_leaks else int
        before = held()
        self.drift = DriftCheck(first, first.one_call, self._repeats.summarize)
        # The state may be used up after one call, and then no other follows.
        with contextlib.suppress(Exception), first.state.randomness.seeded(0):
            if moves_on:
                before = held()
                first.call.prepare()
                self._next = self._repeats.count(self._call_on)
            if held() > before:
                assert self._repeats.first
                operators = self._repeats.first.counts.operators
                self._leak = leak_metrics(self._prepare_and_call_on, operators)

    def _call_on(self) -> None:
        self._first.finish(self._first.call.invoke())

    def _prepare_and_call_on(self) -> None:
        self._first.call.prepare()
        self._call_on()

    def described(self, known: CaseInfo) -> CaseInfo:
        self._require_capturable()
        memory = self._highest_memory()
        summary = replace(
            self._counted.summary, peak_bytes=memory.peak_bytes, timeline_mib=memory.timeline_mib
        )
        case = replace(known, trace=summary, memory=memory.use)
        forecast = self.forecast
        if forecast:
            predicted = forecast.prediction(memory.use.reserved_bytes or 0)
            gpu = virtual_gpu.target()
            peak = gpu.link_gbps if self._conditions.options.group > 1 else gpu.bandwidth_gbps
            case = replace(case, peak_gbps=peak)
            case = replace(
                case, predicted=predicted, trace=replace(summary, lanes=forecast.lanes())
            )
        case = with_counts(case, self._first, self._counted, self._kind)
        if "kernel" in self._request.checks:
            shares = forecast.kernel_shares() if forecast else None
            case = with_kernels(case, kernels_of(self._traces, self._request.winners, shares))
        case = replace(case, observations=Observations(self._metrics(case, memory)))
        if self._kind == "torch":
            return case
        doubt = remembered_result(self._first, self._first.one_call, summary)
        return replace(case, doubt=doubt or unseen_work(self._first, self._counted))

    @property
    def _traces(self) -> list[Trace]:
        return [call.trace for call in (self._counted, self._next) if call]

    def _require_capturable(self) -> None:
        waits = metrics.waits_in(self._counted.trace)
        if waits and self._conditions.options.graph and self._conditions.device.is_virtual:
            operator, line = waits[0]
            raise CaseError(
                f"a graph can't capture it, since {operator} at {line} waits for the device. "
                "Take that out of the call, or leave graph=True out"
            )

    def _metrics(self, case: CaseInfo, memory: MemoryReading) -> Metrics:
        checks = self._request.checks
        trace = self._counted.trace
        expected = self._request.expected
        communicates = any(trace.of_kind(Collective)) or self._conditions.comm or expected.comm
        is_virtual = self._conditions.device.is_virtual
        return Metrics(
            leak=self._leak if "leak" in checks and is_virtual else None,
            compile=self._compile_metrics() if "compile" in checks else None,
            work=self._work_metrics() if "work" in checks else None,
            comm=metrics.comm_metrics(trace) if "comm" in checks and communicates else None,
            kernel=kernel_metrics(case.kernels, expected) if "kernel" in checks else None,
            memory=self._memory_metrics(memory) if "memory" in checks else None,
            syncs=metrics.sync_metrics(metrics.waits_in(trace)) if "syncs" in checks else None,
        )

    def _work_metrics(self) -> WorkMetrics:
        draws = self._repeats.draws
        work = metrics.judged_work(self._counted, draws)
        if draws or not self._next:
            return work
        if math.isclose(self._next.judged_us, self._counted.judged_us, rel_tol=_ALIKE):
            return work
        return replace(work, next_call=metrics.judged_work(self._next))

    def _memory_metrics(self, memory: MemoryReading) -> MemoryMetrics:
        own = MemoryMetrics(memory.peak_bytes, heap_bytes=0)
        if memory.use.capacity_bytes:
            total = memory.use.before_bytes + memory.peak_bytes
            own = replace(
                own, total_bytes=total, unreached_bytes=self._counted.trace.unreached_bytes
            )
        return metrics.with_holdings(own, memory.use, self._repeats.draws)

    def _highest_memory(self) -> MemoryReading:
        """That of the call whose peak is higher, above what the first call found."""
        early = self._counted.memory
        if not (self._next and early.use.capacity_bytes):
            return early
        later = self._next.memory
        start = early.use.before_bytes
        peak = max(later.use.before_bytes + later.peak_bytes - start, 0)
        if peak <= early.peak_bytes and not self._replaces_tensors:
            return early
        return later._replace(peak_bytes=peak, use=replace(later.use, before_bytes=start))

    def _compile_metrics(self) -> CompileMetrics | None:
        triton = triton_compiles(self._traces)
        if not self._counted.trace.runs_compiled_code:
            return CompileMetrics(graphs=0, triton=triton)
        frames = frames_of(self._first.one_call())
        if not frames:
            return None
        return replace(compile_metrics(frames, _unstable_guard(self._first)), triton=triton)


def _replaces_tensors(first: FirstCall) -> bool:
    """A virtual GPU can't free those in a call from the first state, since we keep them."""
    changes = first.state.changes
    replaced = [cell.before for cell in (*changes.cells, *changes.gradients)]
    return bool(blocks_behind(Reach({".": replaced}).tensors))


def _unstable_guard(first: FirstCall) -> str:
    """The guard of compiled code that fails once the call's state moves on, if one does."""
    running = {cell.place for cell in first.state.changes.cells if not cell.is_consumed}
    if not first.conditions.on_any_rank(running):
        return ""
    with compile_stance("fail_on_recompile"), first.state.later_changes_undone():
        try:
            first.one_call()()
            first.one_call(running=running)()
        except Exception as error:
            return recompile_guard(error)
    return ""
