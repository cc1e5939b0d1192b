"""What a prepared case says of itself: its work, its counts and its notes."""

from collections.abc import Iterator
from dataclasses import replace

from ..calls.first_call import FirstCall
from ..calls.global_state import is_tf32_allowed
from ..calls.prepared import Kind, Request
from ..calls.tensors import by_storage, count_bytes, is_plain
from ..devices.protocol import Device
from ..records import asides
from ..records.measurement import CallSummary, CaseInfo, Signature
from ..records.row import Work
from ..units import listed

_STEP_OPERATORS = 100  # a kernel, even in eager form, has fewer
_STEP_PARAMETERS = 8  # likewise


def begun(first: FirstCall, work: Work, signature: Signature) -> CaseInfo:
    """What is known before an engine has repeated the call."""
    options = first.conditions.options
    device = first.conditions.device
    units = {"tokens": options.tokens, "samples": options.samples}
    return CaseInfo(
        work=work,
        signature=signature,
        software={},
        probe_versions=device.probe_versions,
        first_call_seconds=first.seconds,
        call_seconds=first.seconds,
        batch_calls=1,
        profiler_lingers=device.profiler_lingers,
        cache_is_stated=options.cache == "warm",
        units={unit: count for unit, count in units.items() if count},
    )


def completed(info: CaseInfo, first: FirstCall, request: Request, kind: Kind) -> CaseInfo:
    """With all that follows from what the engine has found."""
    dtype = info.work.dtype
    if info.counts and kind == "callable":
        by_dtype = info.counts.flops_by_dtype
        dtype = max(by_dtype, key=by_dtype.__getitem__, default=dtype)
    return replace(
        info,
        notes=(*info.notes, *_notes(first, info, request.timed)),
        held_bytes=count_bytes(first.reach.tensors),
        compute_dtype=_with_precision(dtype, first.conditions.device) if info.work.flops else "",
        whole_step=kind == "callable" and _is_whole_step(first, info.trace, info.work),
        only_views=_returns_only_views(first, info.trace),
    )


def _is_whole_step(first: FirstCall, trace: CallSummary | None, work: Work) -> bool:
    """Whether it is a model or a step of training, of which a utilization says little."""
    options = first.conditions.options
    parameters = sum(type(t).__name__ == "Parameter" for t in first.reach.tensors)
    operators = sum(trace.operators.values()) if trace else 0
    if options.tokens or options.samples or (options.group > 1 and work.flops):
        return True
    return operators >= _STEP_OPERATORS or parameters >= _STEP_PARAMETERS


def _with_precision(dtype: str, device: Device) -> str:
    reduced = dtype == "float32" and device.device.type == "cuda" and is_tf32_allowed()
    return "tfloat32" if reduced else dtype


def _returns_only_views(first: FirstCall, trace: CallSummary | None) -> bool:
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
    if info.counts and info.counts.made_up_reads:
        reads = listed(info.counts.made_up_reads, 2)
        yield f"its counts may depend on made-up values, which it reads at {reads}"
