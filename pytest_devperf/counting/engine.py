"""Preparing a case on a target: its first call is repeated under the recorder, and never timed."""

import contextlib
import gc
import json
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
from ..records.counts import CallCounts
from ..records.measurement import CaseInfo
from ..records.metrics import (
    CompileMetrics,
    LeakMetrics,
)
from ..records.readings import Block
from .description import with_counts
from .leaks import leak_metrics
from .memory import MemoryReading
from .reading import CaseReader
from .repeats import CountedCall, CountedRepeats
from .unseen_work import unseen_work


@dataclass
class CountedCase:
    """A prepared case that has been counted, and has no samples."""

    description: CaseInfo
    _forecast: Forecast | None
    one_call: Repeater | None = None  # a step of a loop can't be repeated
    _drift: DriftCheck | None = None
    _profile: Callable[[Repeater, str], None] | None = None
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
        elif self._profile and self.one_call:
            self._profile(self.one_call, path)
        else:
            raise CaseError("a step can't be repeated under the profiler")


def count_call(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> CallCounts:
    """For a plain program, which has no case."""
    counts = _counts_of(Call(fn, args, kwargs))
    gc.collect()  # or our cycles would keep the program's tensors on the device
    return counts


def _counts_of(call: Call) -> CallCounts:
    places = (each.device for each in Reach.of(call).tensors if not each.is_cpu)
    place = next(places, torch.device("cpu"))
    if virtual_gpu.is_installed():
        virtual_gpu.refresh()
        place = torch.device("cuda", 0)
    device = open_device(str(place), torch.get_num_threads())
    with device.selected():
        first = FirstCall(call, Conditions(device, CaseOptions()))
        with first.repeatable():
            counted = CountedRepeats(first, first.one_call).count(first.one_call(id))
    memory = counted.memory
    forecast = counted.forecast
    return CallCounts(
        **vars(counted.counts),
        peak_memory_bytes=memory.peak_bytes,
        predicted=forecast.prediction(memory.use.reserved_bytes or 0) if forecast else None,
    )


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
        yield CountedCase(description, counter.forecast, first.one_call, counter.drift, profile)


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
        checks = self._request.checks
        reader = CaseReader(
            self._conditions,
            self._request,
            self._counted,
            self._highest_memory(),
            self._next,
            self._repeats.draws if {"work", "memory"}.intersection(checks) else (),
            self._leak if self._conditions.device.is_virtual else None,
            self._compile_metrics() if "compile" in checks else None,
        )
        case = with_counts(reader.described(known), self._first, self._counted, self._kind)
        if self._kind == "torch":
            return case
        assert case.trace
        doubt = remembered_result(self._first, self._first.one_call, case.trace)
        return replace(case, doubt=doubt or unseen_work(self._first, self._counted))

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
        if not self._counted.trace.runs_compiled_code:
            return CompileMetrics(graphs=0)
        frames = frames_of(self._first.one_call())
        return compile_metrics(frames, _unstable_guard(self._first)) if frames else None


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
