"""What all kinds of case share: from a first call to something that can be sampled."""

import contextlib
import dataclasses
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from ..calls.conditions import Conditions
from ..calls.global_state import is_tf32_allowed
from ..calls.prepared import PreparedCase, Request
from ..calls.tensors import by_storage, count_bytes, is_plain
from ..devices import heap, software, target_software
from ..devices.protocol import Device
from ..dry.counting import Counted
from ..errors import Infeasible, as_repeat
from ..observing.call_counts import CallCounts
from ..observing.counted_work import counted_work, is_mostly_unseen, is_whole_step
from ..observing.subject import Subject
from ..records import asides
from ..records.breakdown import Breakdown
from ..records.measurement import CaseInfo, Signature, Trace
from ..records.readings import Block
from ..records.row import Work
from ..timing.drift import DriftCheck
from ..timing.first_call import FirstCall
from ..timing.rotation import Rotation
from ..timing.sampler import Sampler
from ..timing.trace import trace_call
from ..units import format_seconds, listed
from ..where.profiles import breakdown_of, save_profile

_SLOW_CALL_SECONDS = 0.2  # warming up adds nothing to an operator that takes so long
_NEEDS_TIMING = (
    "warning: it needs a timed run, since most of its work is where no count sees it: "
    "in native code, in other threads, or waiting"
)


class Case(Protocol):
    """Something to measure: a callable, a catalogue operator, a pipeline or a race."""

    work: Work  # as far as it is known yet
    value: Any  # what the test gets back, once the case has run

    def run_once(self) -> None:
        """Run it untimed."""

    def prepared(self, request: Request) -> contextlib.AbstractContextManager[PreparedCase]: ...


class WrappedCase:
    """A case that is prepared in its own way, and leaves all else to the one that it wraps."""

    _case: Case

    def __getattr__(self, name: str) -> Any:
        return getattr(self._case, name)


# An operator of the catalogue states its work, whether `impl` or torch itself runs it.
Kind = Literal["callable", "impl", "torch"]


def check_call_time(seconds: float, request: Request, verb: str = "takes") -> None:
    if request.call_limit is not None and seconds > request.call_limit:
        limit = f"--devperf-max-time={request.call_limit:g}"
        raise Infeasible(f"one call {verb} {format_seconds(seconds)}, over {limit}")


@contextlib.contextmanager
def repeated(
    first: FirstCall, work: Work, signature: Signature, request: Request, kind: Kind = "callable"
) -> Iterator["LocalCase"]:
    """A prepared case that repeats the first call. The signature gets the real cache mode.

    One of torch's own operators neither compiles nor keeps state, so it needs fewer calls.
    """
    device = first.conditions.device
    options = first.conditions.options
    is_builtin = kind == "torch"
    heap.settle()
    device.expect_streams(first.reach.device_streams)
    with first.conditions.repeating(), first.repeatable():
        rotation = Rotation(first, options.cache if request.timed else "warm", usual=request.cache)
        cache = rotation.cache if request.timed else request.cache or options.cache
        with heap.large_blocks_fresh():
            sampler = Sampler(rotation, device, graph=options.graph)
            is_slow = first.seconds > _SLOW_CALL_SECONDS
            # An accelerator's first call also loads its kernels, and so tells nothing of the rest.
            is_slow_operator = is_builtin and is_slow and not device.loads_lazily
            needs_no_warm_up = is_slow_operator or not request.timed
            seconds = first.seconds if needs_no_warm_up else sampler.warm_up()
            if request.timed:
                check_call_time(seconds, request)
            if request.batch_calls:
                sampler.match_batches(request.batch_calls)
            if first.conditions.target and first.conditions.comm:
                with as_repeat():
                    rotation.one_call()()  # DDP rebuilds its buckets in its second step
            counts = CallCounts(first, rotation)
            own_trace = counts.trace if first.conditions.target else None
            drift = None
            traced = None
            if request.thorough and is_builtin:
                call = rotation.one_call()
                traced = own_trace(call) if own_trace else trace_call(call, device)
            elif request.thorough:
                with_heap = "memory" in request.checks
                with counts.with_following():
                    drift = DriftCheck(first, rotation, own_trace, seconds, with_heap)
                traced = drift.traced
            trace = traced.trace if traced else None
            subject = Subject(first, rotation, sampler, request, traced, counts, is_builtin)
            observations = subject.observations()
            counted = counts.counted if request.thorough else None
            highest = counts.highest if counted else None
            if highest and first.conditions.is_virtual:
                trace = highest.trace
            kernels = subject.kernels if counted and "kernel" in request.checks else ()
            dtype = work.dtype
            if counted and kind == "callable":
                work = counted_work(first, counted, work)
                by_dtype = counted.counts.flops_by_dtype
                dtype = max(by_dtype, key=by_dtype.__getitem__, default=dtype)
            notes = list(_notes(first, work, cache != options.cache, seconds, trace, request.timed))
            if counted and not request.timed:
                notes += _blind_spots(first, counted)
            units = {"tokens": options.tokens, "samples": options.samples}
            description = CaseInfo(
                work=work,
                signature=dataclasses.replace(signature, cache=cache),
                software=_software(first.conditions, has_kernels=bool(kernels)),
                probe_versions=device.probe_versions,
                first_call_seconds=first.seconds,
                call_seconds=seconds,
                batch_calls=sampler.batch_calls,
                trace=trace,
                notes=tuple(notes),
                profiler_lingers=device.profiler_lingers,
                counts=counted.counts if counted else None,
                held_bytes=count_bytes(first.reach.tensors),
                memory=highest.memory if highest else None,
                kernels=kernels,
                observations=observations,
                compute_dtype=_with_precision(dtype, device) if work.flops else "",
                whole_step=kind == "callable" and is_whole_step(first, trace, work),
                cache_is_stated=options.cache == "warm",
                only_views=_returns_only_views(first, trace),
                units={unit: count for unit, count in units.items() if count},
            )
            yield LocalCase(description, sampler, rotation, device, drift, is_builtin)


def _software(conditions: Conditions, has_kernels: bool) -> dict[str, str]:
    versions = target_software() if conditions.target else software(conditions.device)
    return versions | {"triton": sys.modules["triton"].__version__} if has_kernels else versions


def _blind_spots(first: FirstCall, counted: Counted) -> Iterator[str]:
    if is_mostly_unseen(first, counted):
        yield _NEEDS_TIMING
    reads = counted.counts.made_up_reads
    if reads:
        yield f"its counts may depend on made-up values, which it reads at {listed(reads, 2)}"


def _with_precision(dtype: str, device: Device) -> str:
    reduced = dtype == "float32" and device.device.type == "cuda" and is_tf32_allowed()
    return "tfloat32" if reduced else dtype


def _returns_only_views(first: FirstCall, trace: Trace | None) -> bool:
    """A kernel that fills a buffer of its own returns no view of what it was given."""
    call = first.call
    outputs = first.outputs if first.has_live_outputs else []
    if not (trace and outputs and all(map(is_plain, outputs))) or trace.allocated_bytes:
        return False
    given = [*call.inputs, *call.owned]
    shared = len(by_storage([*given, *outputs])) == len(by_storage(given))
    return shared and bool(trace.operators) and not first.state.written


def _notes(
    first: FirstCall, work: Work, warm: bool, seconds: float, trace: Trace | None, timed: bool
) -> Iterator[str]:
    if timed and not work.total_bytes:
        yield asides.NO_BYTES
    elif timed and warm:
        yield asides.WARM
    if first.reach.limit_reached:
        yield first.reach.limit_reached
    conditions = first.conditions
    arguments = first.call.arguments
    if conditions.own_threads:
        yield asides.OWN_THREADS
    device = conditions.device.device
    if device.type != "cpu" and arguments and all(t.is_cpu for t in (*arguments, *first.outputs)):
        option = "target" if conditions.target else "device"
        yield f"its tensors are on the CPU, and not on {device}; use --devperf-{option}=cpu"
    if timed and trace and not trace.operators and seconds < min(5e-6, first.seconds / 30):
        once = f"its first call, which took {format_seconds(first.seconds)}"
        yield f"suspicious: it does no work after {once}. Is its result cached?"


@dataclass
class LocalCase:
    """A prepared case that is sampled in this process."""

    description: CaseInfo
    _sampler: Sampler
    _rotation: Rotation
    _device: Device
    _drift: DriftCheck | None
    _is_one_operator: bool = False
    extra: dict[str, Any] = dataclasses.field(default_factory=dict)  # for `details`

    def block(self) -> Block:
        return self._sampler.block()

    def turn(self, core: int, batches: int) -> float:
        return self._sampler.turn(core, batches)

    def details(self) -> dict[str, Any]:
        notes = [*self.extra.get("notes", ()), *self._sampler.notes()]
        drift = self._drift.verdict(self._sampler.slowing) if self._drift else ""
        return (
            self.extra | ({"notes": notes} if notes else {}) | ({"drift": drift} if drift else {})
        )

    def one_call(self) -> Callable[[], None]:
        return self._rotation.one_call()

    def breakdown(self) -> Breakdown:
        if self._is_one_operator:
            return ()
        with as_repeat():
            return breakdown_of(self.one_call, self._device, self.description.call_seconds)

    def save_profile(self, path: str) -> None:
        save_profile(self.one_call, self._device, path)
