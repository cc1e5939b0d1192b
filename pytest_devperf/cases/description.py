"""What a prepared case says of itself: its work, its counts and its notes."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from ..calls.global_state import is_tf32_allowed
from ..calls.prepared import Request
from ..calls.tensors import by_storage, count_bytes, is_plain
from ..devices.protocol import Device
from ..dry.counting import Counted
from ..observing.call_counts import CallCounts
from ..observing.counted_work import counted_work, is_whole_step
from ..observing.subject import Subject
from ..records import asides
from ..records.measurement import CaseInfo, Trace
from ..timing.first_call import FirstCall
from ..units import listed

# An operator of the catalogue states its work, whether `impl` or torch itself runs it.
Kind = Literal["callable", "impl", "torch"]


def completed(
    info: CaseInfo,
    first: FirstCall,
    subject: Subject,
    counts: CallCounts,
    request: Request,
    kind: Kind,
) -> CaseInfo:
    """`info` has what the warm-up and the checks have found. This adds all the rest."""
    options = first.conditions.options
    counted = counts.counted if request.thorough else None
    dtype = info.work.dtype
    if counted:
        info = _with_counts(info, counted, counts.highest, first.conditions.is_virtual)
    if counted and "kernel" in request.checks and subject.kernels:
        triton = {"triton": sys.modules["triton"].__version__}
        info = replace(info, kernels=subject.kernels, software=info.software | triton)
    if counted and kind == "callable":
        info = replace(info, work=counted_work(first, counted, info.work))
        by_dtype = counted.counts.flops_by_dtype
        dtype = max(by_dtype, key=by_dtype.__getitem__, default=dtype)
    notes = list(_notes(first, info, request.timed))
    reads = counted.counts.made_up_reads if counted else ()
    if reads:
        notes.append(
            f"its counts may depend on made-up values, which it reads at {listed(reads, 2)}"
        )
    units = {"tokens": options.tokens, "samples": options.samples}
    return replace(
        info,
        notes=tuple(notes),
        held_bytes=count_bytes(first.reach.tensors),
        compute_dtype=_with_precision(dtype, first.conditions.device) if info.work.flops else "",
        whole_step=kind == "callable" and is_whole_step(first, info.trace, info.work),
        cache_is_stated=options.cache == "warm",
        only_views=_returns_only_views(first, info.trace),
        units={unit: count for unit, count in units.items() if count},
    )


def _with_counts(
    info: CaseInfo, counted: Counted, highest: Counted | None, is_virtual: bool
) -> CaseInfo:
    """`highest` is the counted call that has the highest peak."""
    if not highest:
        return replace(info, counts=counted.counts)
    trace = highest.trace if is_virtual else info.trace
    return replace(info, counts=counted.counts, memory=highest.memory, trace=trace)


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


def _notes(first: FirstCall, info: CaseInfo, timed: bool) -> Iterator[str]:
    conditions = first.conditions
    if timed and not info.work.total_bytes:
        yield asides.NO_BYTES
    elif timed and info.signature.cache != conditions.options.cache:
        yield asides.WARM
    if first.reach.limit_reached:
        yield first.reach.limit_reached
    arguments = first.call.arguments
    if conditions.own_threads:
        yield asides.OWN_THREADS
    device = conditions.device.device
    if device.type != "cpu" and arguments and all(t.is_cpu for t in (*arguments, *first.outputs)):
        option = "target" if conditions.target else "device"
        yield f"its tensors are on the CPU, and not on {device}; use --devperf-{option}=cpu"
